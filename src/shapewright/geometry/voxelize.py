"""Convert arbitrary triangles, or a dense point cloud, into the truncated signed distances of a watertight solid."""

import math
import warnings
from numbers import Integral
from os import PathLike
from pathlib import Path

import numpy as np
from trimesh import PointCloud, Scene, Trimesh

from shapewright.errors import MeshError, ShapewrightError
from shapewright.geometry.band import compute_band_distances
from shapewright.geometry.cloud_files import extract_points, is_cloud_file, read_cloud
from shapewright.geometry.coordinates import (
    CoordinateSystem,
    get_coordinate_system,
    get_source_suffix,
    parse_file_format,
)
from shapewright.geometry.dense_clouds import convert_cloud_to_discs
from shapewright.geometry.discs import Discs, compute_disc_distances
from shapewright.geometry.grid import Frame, Tsdf, grid_to_index_coordinates
from shapewright.geometry.openings import cap_openings
from shapewright.geometry.orientation import build_axes
from shapewright.geometry.reading import flatten_scene, get_referenced_vertices, read_mesh
from shapewright.geometry.scene_graph import check_faces
from shapewright.geometry.settings import GridSettings
from shapewright.geometry.solid import compute_solid_distances
from shapewright.geometry.stray_geometry import remove_outlier_components

MIN_RESOLUTION, MAX_RESOLUTION = 8, 512
# Gaps between a point cloud's discs are closed up to a radius of this fraction of this quantile of the spacings.
CLOSING_FRACTION, CLOSING_QUANTILE = 0.65, 0.95
MAX_CLOSING_RADIUS = 4.0  # cells

ShapeSource = str | PathLike[str] | Trimesh | Scene | PointCloud | np.ndarray

_DEFAULT_SETTINGS = GridSettings()
_NO_OCCUPIED_SAMPLE = "it lies entirely between the samples of the grid; set offset to 0.87 cells or more"


def mesh_to_tsdf(
    path_or_trimesh: ShapeSource,
    resolution: int = 64,
    settings: GridSettings = _DEFAULT_SETTINGS,
) -> Tsdf:
    """Fit a mesh or a dense point cloud to the grid, make it watertight and sample its signed distance.

    `resolution` is 8 to 512. A ground plane, distant stray geometry or outliers are removed first, with a warning.
    """
    check_resolution(resolution)
    is_path = isinstance(path_or_trimesh, str | PathLike)
    suffix = get_source_suffix(path_or_trimesh)
    try:
        shape = _load_shape(path_or_trimesh)
        if isinstance(shape, Trimesh):
            source = get_coordinate_system(shape, suffix)
            mesh, message = remove_outlier_components(shape, build_axes(source.up, None) if source.up else None)
            frame = Frame.fit(get_referenced_vertices(mesh))
            values = compute_signed_distances(frame.to_grid(mesh.vertices), mesh.faces, resolution, settings)
        else:
            discs, message = convert_cloud_to_discs(shape)
            frame, source = Frame.fit(discs.centers), CoordinateSystem(parse_file_format(suffix))
            values = compute_cloud_distances(discs.to_grid(frame), resolution, settings)
    except MeshError as error:
        if is_path:
            raise MeshError(f"{path_or_trimesh}: {error}") from error
        raise
    if message:
        name = "The mesh" if isinstance(shape, Trimesh) else "The point cloud"
        warnings.warn(f"{path_or_trimesh if is_path else name}: {message}", stacklevel=2)
    cell_size = 2 / len(values)
    return Tsdf(values, settings.truncation * cell_size, settings.inset_distance * cell_size, frame, source=source)


def compute_signed_distances(
    vertices: np.ndarray, faces: np.ndarray, resolution: int, settings: GridSettings
) -> np.ndarray:
    """Return the float32 (n, n, n) values of a `Tsdf`, for `vertices` that are already in grid coordinates."""
    check_resolution(resolution)
    vertices, faces = np.asarray(vertices, dtype=np.float64), np.asarray(faces, dtype=np.int64)
    check_faces(vertices, faces)
    corner_coordinates = [vertices[:, axis][faces] for axis in range(3)]
    bounds = np.array([(coordinates.min(), coordinates.max()) for coordinates in corner_coordinates]).T
    if not np.abs(bounds).max() <= 1 + 1e-6:
        raise MeshError("some of its coordinates are not within [-1, 1]; fit it to the grid first")
    voxelize = _voxelize_with_mesh2sdf if settings.engine == "mesh2sdf" else _voxelize_with_numba
    return voxelize(vertices, faces, bounds, int(resolution), settings)


def compute_cloud_distances(discs: Discs, resolution: int, settings: GridSettings) -> np.ndarray:
    """Return the values of a `Tsdf` for `discs` in grid coordinates. `settings.engine` applies only to triangles.

    Where the offset is too small to seal the gaps between the discs, the flood fill uses a larger one, and the solid is
    then eroded by the difference: a morphological closing.
    """
    check_resolution(resolution)
    cell_size = 2 / resolution
    closing_radius = CLOSING_FRACTION * float(np.quantile(discs.spacings, CLOSING_QUANTILE)) / cell_size
    if (sparsity := closing_radius / max(MAX_CLOSING_RADIUS, settings.offset)) > 1:
        required_count = math.ceil(len(discs.centers) * sparsity**2 / 1000) * 1000
        raise MeshError(
            f"its {len(discs.centers):,} points are too sparse for {resolution}³; use a resolution of at most "
            f"{int(resolution / sparsity)}, or about {required_count:,} points"
        )
    erosion = max(closing_radius - settings.offset, 0.0)
    offset, limit = settings.offset + erosion, settings.truncation * cell_size
    band_radius = offset + settings.truncation
    columns = np.ascontiguousarray(discs.centers.T)
    bounds = np.array([(columns - discs.radii).min(axis=1), (columns + discs.radii).max(axis=1)])
    start, stop = _find_band_box(bounds, band_radius, resolution)
    centers, radii = grid_to_index_coordinates(discs.centers, resolution) - start, discs.radii / cell_size
    shape = tuple((stop - start).tolist())
    distances = compute_disc_distances(centers, discs.normals, radii, shape, band_radius + 1e-3)
    distances = compute_solid_distances(distances, offset, settings.truncation + erosion, cell_size)
    distances += erosion * cell_size
    return _pad_to_grid(distances.clip(-limit, limit, out=distances), start, resolution, limit)


def check_resolution(resolution: int) -> None:
    if not isinstance(resolution, Integral) or not MIN_RESOLUTION <= resolution <= MAX_RESOLUTION:
        raise ShapewrightError(
            f"resolution must be an integer from {MIN_RESOLUTION} to {MAX_RESOLUTION}, got {resolution!r}."
        )


def _load_shape(source: ShapeSource) -> Trimesh | np.ndarray:
    if isinstance(source, Trimesh):
        return source
    if isinstance(source, Scene):
        return flatten_scene(source)
    if isinstance(source, PointCloud | np.ndarray):
        return extract_points(np.asarray(source.vertices if isinstance(source, PointCloud) else source))
    if not isinstance(source, str | PathLike):
        raise MeshError(f"Expected a path, a Trimesh, a Scene or an array of points, got {type(source).__name__}.")
    path = Path(source)
    return read_cloud(path) if is_cloud_file(path) else read_mesh(path)


def _find_band_box(bounds: np.ndarray, band_radius: float, resolution: int) -> tuple[np.ndarray, np.ndarray]:
    """Return the start and stop indices of the samples within `band_radius` cells of `bounds` (2, 3)."""
    lower, upper = grid_to_index_coordinates(bounds, resolution)
    start = np.maximum(np.floor(lower - band_radius), 0).astype(int)
    return start, np.minimum(np.ceil(upper + band_radius) + 1, resolution).astype(int)


def _pad_to_grid(signed_distances: np.ndarray, start: np.ndarray, resolution: int, limit: float) -> np.ndarray:
    """Return a grid that has `signed_distances` at the indices from `start`, and `limit` elsewhere."""
    if signed_distances.min() >= 0:
        raise MeshError(_NO_OCCUPIED_SAMPLE)
    values = np.full((resolution,) * 3, limit, dtype=np.float32)
    values[tuple(map(slice, start, start + signed_distances.shape))] = signed_distances
    return values


def _voxelize_with_numba(
    vertices: np.ndarray, faces: np.ndarray, bounds: np.ndarray, resolution: int, settings: GridSettings
) -> np.ndarray:
    """Cap the openings, and run the kernels on the bounding box of the narrow band only."""
    cell_size, band_radius = 2 / resolution, settings.offset + settings.truncation
    start, stop = _find_band_box(bounds, band_radius, resolution)
    # Copies, because numba recompiles for read-only or non-contiguous arrays.
    vertices, faces = np.array(vertices, order="C"), np.array(faces, order="C")
    vertices, faces = cap_openings(vertices, faces, bounds, min_width=2 * settings.offset * cell_size)
    vertices = grid_to_index_coordinates(vertices, resolution) - start
    distances = compute_band_distances(vertices, faces, tuple((stop - start).tolist()), band_radius + 1e-3)
    signed_distances = compute_solid_distances(distances, settings.offset, settings.truncation, cell_size)
    return _pad_to_grid(signed_distances, start, resolution, settings.truncation * cell_size)


def _voxelize_with_mesh2sdf(
    vertices: np.ndarray, faces: np.ndarray, bounds: np.ndarray, resolution: int, settings: GridSettings
) -> np.ndarray:
    """Run mesh2sdf, which samples the lower corner of each cell, on the mesh shifted by half a cell."""
    try:
        import mesh2sdf
    except ImportError as error:
        raise ShapewrightError(
            'engine="mesh2sdf" is not installed. Install the extra "shapewright[mesh2sdf]", '
            'which needs a C++ compiler, or set engine to "numba".'
        ) from error
    cell_size = 2 / resolution
    if np.abs(bounds).max() + (settings.offset + 0.5) * cell_size >= 1:
        raise ShapewrightError(
            f"At resolution={resolution}, offset={settings.offset:g} cells reaches the edge of the grid, where "
            'mesh2sdf cannot close a surface. Use a higher resolution, a smaller offset or the engine "numba".'
        )
    level, limit = settings.offset * cell_size, settings.truncation * cell_size
    try:
        values = mesh2sdf.compute(vertices - cell_size / 2, faces, resolution, fix=True, level=level)
    except ValueError as error:  # its marching cubes found no surface
        raise MeshError(_NO_OCCUPIED_SAMPLE) from error
    return np.clip(values, -limit, limit).astype(np.float32, order="C")
