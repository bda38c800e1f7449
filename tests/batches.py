"""Cut every source into smaller batches, so that small data takes the streaming paths."""

from contextlib import contextmanager
from unittest.mock import patch

from leastwise.sources import base
from leastwise.sources.text import chunks


@contextmanager
def batches_of(cells):
    with (
        patch.object(base, "BATCH_CELLS", cells),
        patch.object(chunks, "CHUNK_BYTES", min(8 * cells, chunks.CHUNK_BYTES)),
    ):
        yield
