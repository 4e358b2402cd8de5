"""Captions for shapes that have none: from their names, their proportions and an image classifier."""
