"""Recognise an engine's data without importing the engine."""

from __future__ import annotations

from typing import Any

import numpy as np

from leastwise.sources.checked import checked
from leastwise.sources.memory import library


def adopted(data: Any) -> Any:
    """A source if `data` is a Dask or Spark collection; otherwise `data` itself."""
    package = "" if type(data) is np.ndarray else library(data)
    if package == "dask":
        from leastwise.sources.engines.dask import dask_source

        return checked(dask_source(data))
    if package == "pyspark":
        from leastwise.sources.engines.spark import SparkSource

        return checked(SparkSource(data))
    return data
