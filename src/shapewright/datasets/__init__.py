"""Data sources, captions, splits and the Zarr stores that training reads."""
