"""Batch inference on a local Dask cluster, whose nannies kill a worker that holds too much."""
