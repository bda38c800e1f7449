"""A further pass over the rows, as a solver sees it: a function of a block, added over all the blocks."""

from __future__ import annotations

from collections.abc import Callable
from functools import partial
from typing import Any

from leastwise.core.block import Block
from leastwise.passes.dataset import CodedDataset, Piece

OverBlocks = Callable[[Callable[[Block], Any]], Any]


def over_blocks(rows: CodedDataset) -> OverBlocks:
    return lambda compute: rows.reduce(partial(_of_block, compute))


def _of_block(compute: Callable[[Block], Any], piece: Piece) -> Any:
    return compute(piece.block) if piece.block.n else None
