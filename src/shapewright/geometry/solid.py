"""Convert unsigned distances to triangles into the signed distances of a solid. Lengths are in cells."""

import math

import numpy as np

from shapewright.geometry.jit import LANES, float32, int32, kernel, uint64

# A sample within the offset is in the shell. Any other sample is enclosed until the flood fill reaches it.
_ENCLOSED, _SHELL, _OUTSIDE = 0, 1, 2
_NEIGHBOR_OFFSETS = ((-1, 0, 0), (1, 0, 0), (0, -1, 0), (0, 1, 0), (0, 0, -1), (0, 0, 1))

# Surface crossings are up to one cell apart along each tangent axis, so each represents a disk of this size.
_DISK_RADIUS_SQUARED = 0.5
_SPLAT_LANES = 8  # one chunk covers the diameter of a splat at the default truncation


@kernel
def _flood_fill_outside(labels: np.ndarray) -> None:
    """Label as outside every enclosed sample that is connected to the border, by a scanline fill along z."""
    nx, ny, nz = labels.shape
    seeds = [(0, 0, 0)]
    for x in range(nx):
        for y in range(ny):
            is_border_row = x == 0 or y == 0 or x == nx - 1 or y == ny - 1
            for z in range(0, nz, 1 if is_border_row else max(nz - 1, 1)):
                if labels[x, y, z] == _ENCLOSED:
                    seeds.append((x, y, z))
                while seeds:
                    _fill_span(labels, seeds)


@kernel
def _fill_span(labels: np.ndarray, seeds: list[tuple[int, int, int]]) -> None:
    """Pop one seed, fill its span along z, and push a seed for each adjacent span."""
    nx, ny, nz = labels.shape
    x, y, start = seeds.pop()
    if labels[x, y, start] != _ENCLOSED:
        return
    stop = start + 1
    while start > 0 and labels[x, y, start - 1] == _ENCLOSED:
        start -= 1
    while stop < nz and labels[x, y, stop] == _ENCLOSED:
        stop += 1
    labels[x, y, start:stop] = _OUTSIDE
    for i, j in ((x - 1, y), (x + 1, y), (x, y - 1), (x, y + 1)):
        if 0 <= i < nx and 0 <= j < ny:
            is_in_span = False
            for z in range(start, stop):
                is_enclosed = labels[i, j, uint64(z)] == _ENCLOSED
                if is_enclosed and not is_in_span:
                    seeds.append((i, j, z))
                is_in_span = is_enclosed


@kernel
def _compute_gradient(distances: np.ndarray, x: int, y: int, z: int) -> tuple[float, float, float]:
    nx, ny, nz = distances.shape
    return (
        distances[min(x + 1, nx - 1), y, z] - distances[max(x - 1, 0), y, z],
        distances[x, min(y + 1, ny - 1), z] - distances[x, max(y - 1, 0), z],
        distances[x, y, min(z + 1, nz - 1)] - distances[x, y, max(z - 1, 0)],
    )


@kernel
def _splat_disk(
    squared_depths: np.ndarray,
    shape: tuple[int, int, int],
    center: tuple[float, float, float],
    normal: tuple[float, float, float],
    radius: float,
) -> None:
    """Update the minimum squared depths within `radius` of `center` with the distances to one surface disk."""
    length = math.sqrt(normal[0] ** 2 + normal[1] ** 2 + normal[2] ** 2) + 1e-9
    normal_x, normal_y, normal_z = float32(normal[0] / length), float32(normal[1] / length), float32(normal[2] / length)
    cx, cy, cz = center
    y_start, y_stop = max(math.ceil(cy - radius), 0), min(math.floor(cy + radius) + 1, shape[1])
    for z in range(max(math.ceil(cz - radius), 0), min(math.floor(cz + radius) + 1, shape[2]), _SPLAT_LANES):
        chunk_dz = float32(z - cz)
        for x in range(max(math.ceil(cx - radius), 0), min(math.floor(cx + radius) + 1, shape[0])):
            dx, dy = float32(x - cx), float32(y_start - cy)
            for y in range(y_start, y_stop):
                squared_xy, height_xy = dx * dx + dy * dy - float32(_DISK_RADIUS_SQUARED), dx * normal_x + dy * normal_y
                chunk_start = uint64((x * shape[1] + y) * (shape[2] + LANES) + z)
                for lane in range(_SPLAT_LANES):
                    dz = chunk_dz + float32(int32(lane))
                    height = height_xy + dz * normal_z
                    index = chunk_start + uint64(lane)
                    squared_depths[index] = min(squared_depths[index], max(height * height, squared_xy + dz * dz))
                dy += float32(1)


@kernel
def compute_solid_distances(distances: np.ndarray, offset: float, truncation: float, cell_size: float) -> np.ndarray:
    """Return signed distances, multiplied by `cell_size`, to the `offset` shell and everything that it encloses.

    The result overwrites `distances`, which saves 300 MB at 512³.
    """
    nx, ny, nz = distances.shape
    level, scale, limit = float32(offset), float32(cell_size), float32(truncation * cell_size)
    labels = (distances < level).view(np.uint8)
    _flood_fill_outside(labels)

    squared_depths = np.full(nx * ny * (nz + LANES), (truncation + 1) ** 2, dtype=np.float32)
    is_on_surface = np.zeros(distances.shape, dtype=np.bool_)
    radius = math.sqrt(truncation**2 + _DISK_RADIUS_SQUARED)
    for x in range(nx):
        for y in range(ny):
            for z in range(nz):
                if labels[x, y, z] != _SHELL:
                    continue
                for dx, dy, dz in _NEIGHBOR_OFFSETS:
                    i, j, k = x + dx, y + dy, z + dz
                    if 0 <= i < nx and 0 <= j < ny and 0 <= k < nz and labels[i, j, k] == _OUTSIDE:
                        is_on_surface[x, y, z] = True
                        t = (offset - distances[x, y, z]) / (distances[i, j, k] - distances[x, y, z])
                        crossing, normal = (x + t * dx, y + t * dy, z + t * dz), _compute_gradient(distances, i, j, k)
                        _splat_disk(squared_depths, distances.shape, crossing, normal, radius)

    padded = squared_depths.reshape(nx, ny, nz + LANES)
    for x in range(nx):
        for y in range(ny):
            for z in range(nz):
                exact = distances[x, y, z] - level
                interior = min(exact, -max(math.sqrt(padded[x, y, z]), float32(1e-3)))
                value = exact if (labels[x, y, z] == _OUTSIDE) | is_on_surface[x, y, z] else interior
                distances[x, y, z] = min(max(value * scale, -limit), limit)
    return distances
