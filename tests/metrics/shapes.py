"""Procedural meshes for the tests of the set metrics."""

import numpy as np
import trimesh


def create_chairs(count, seed):
    """Return chairs of six boxes with random proportions, +Y up and front +Z."""
    dimensions = np.random.default_rng(seed).uniform([0.4, 0.4, 0.3, 0.3, 0.04], [0.8, 0.7, 0.6, 0.7, 0.1], (count, 5))
    chairs = []
    for width, depth, seat_height, back_height, thickness in dimensions:
        seat = [(0, seat_height, 0), (width, seat_height + thickness, depth)]
        back = [(0, seat_height, 0), (width, seat_height + back_height, thickness)]
        legs = [
            [(x, 0, z), (x + thickness, seat_height, z + thickness)]
            for x in (0, width - thickness)
            for z in (0, depth - thickness)
        ]
        chairs.append(trimesh.util.concatenate([trimesh.creation.box(bounds=box) for box in (seat, back, *legs)]))
    return chairs
