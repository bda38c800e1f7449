"""The command export, which writes a saved model as a SQL query."""

from __future__ import annotations

import sys
from typing import Any

from leastwise.atomic import replacing
from leastwise.errors import LeastwiseError


def export(fit: Any, output: str | None, **keywords: str) -> None:
    """Write the query as UTF-8, to the file `output` or else to standard output."""
    try:
        query = f"{fit.to_sql(**keywords)}\n".encode()
    except ImportError as error:
        raise LeastwiseError(str(error)) from None
    if output is None:
        sys.stdout.buffer.write(query)
    else:
        with replacing(output) as stream:
            stream.write(query)
