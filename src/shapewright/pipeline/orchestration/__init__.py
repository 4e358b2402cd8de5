"""Prefect flows, artifacts and server, and Dask workers."""
