"""Dask and Spark as sources. They map a job over partitions and add; no statistics live here."""
