"""Axis-aligned boxes with known volumes. Coordinates are in cells of the 64³ grid, with 0 at its center."""

import numpy as np
import trimesh

from shapewright.datasets.shapes import ShapeStore, quantize_distances
from shapewright.geometry.grid import Tsdf
from shapewright.geometry.settings import GridSettings

CELL_SIZE = 2 / 64
GRID_SETTINGS = GridSettings()


def create_occupancy(*boxes):
    """Each box is ((x0, x1), (y0, y1), (z0, z1))."""
    occupancy = np.zeros((64,) * 3, bool)
    for box in boxes:
        occupancy[tuple(slice(32 + low, 32 + high) for low, high in box)] = True
    return occupancy


def create_shape(*boxes):
    """Return a grid whose surface lies on the cell boundaries."""
    return Tsdf(np.where(create_occupancy(*boxes), -CELL_SIZE, CELL_SIZE).astype(np.float32), CELL_SIZE, 0)


def create_chair(half_width, back_height):
    legs = [((x, x + 4), (-24, -4), (z, z + 4)) for x in (-half_width, half_width - 4) for z in (-12, 8)]
    seat, back = ((-4, 0), (-12, 12)), ((0, back_height), (-12, -8))
    return create_shape(*legs, *(((-half_width, half_width), *ranges) for ranges in (seat, back)))


def create_box_mesh(box):
    return trimesh.creation.box(bounds=np.transpose(box) * CELL_SIZE)


def create_store(path, shapes, table):
    """Store each of `shapes` at 64³ and, subsampled, at 32³."""
    store = ShapeStore.create(path, GRID_SETTINGS, {32: len(shapes), 64: len(shapes)})
    grids = np.stack([quantize_distances(shape.values / shape.truncation) for shape in shapes])
    store.get_array(64)[:] = grids
    store.get_array(32)[:] = grids[:, ::2, ::2, ::2]
    store.write_table(table)
    return ShapeStore.open(path)


def extract_score_values(scores, keys):
    return {key: scores[key] and scores[key].value for key in keys}
