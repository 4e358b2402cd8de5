"""The grid convention and conversions to and from it: mesh I/O, voxelization, surface extraction and rendering."""
