"""The rules that map work to workers. They know nothing of Dask."""
