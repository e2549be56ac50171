"""The local or Dask executor."""
