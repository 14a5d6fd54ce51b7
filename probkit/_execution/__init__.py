"""Datasets in shards, and the executors that map tasks over them: threads and Dask."""
