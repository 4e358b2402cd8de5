"""The built-in dataset: procedural furniture meshes, with captions generated from their attributes."""
