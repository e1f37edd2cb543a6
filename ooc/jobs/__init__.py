"""Evaluates nodes: into memory or stores, as a stream of rows, or as dask's tasks."""
