"""Read the input of a completion or an edit, and transform it to the grid: oriented, placed and capped at its cuts."""

import warnings
from collections.abc import Sequence
from os import PathLike
from pathlib import Path
from typing import NamedTuple

import numpy as np
from trimesh import PointCloud, Scene, Trimesh

from shapewright.config.networks import AUTOENCODER_RESOLUTION, MIN_POINT_COUNT
from shapewright.errors import MeshError, ShapewrightError
from shapewright.generation.placement import (
    Placement,
    format_bounding_box,
    place_as_complete,
    place_in_box,
    place_with_network,
    predict_placement,
)
from shapewright.geometry.cloud_files import CLOUD_SUFFIXES, extract_points, is_cloud_file, read_cloud
from shapewright.geometry.clouds import estimate_aligned_axes, resample_points, sample_surface
from shapewright.geometry.coordinates import (
    CoordinateSystem,
    get_coordinate_system,
    get_source_suffix,
    parse_file_format,
)
from shapewright.geometry.grid import LONGEST_SIDE, Frame, Tsdf
from shapewright.geometry.orientation import Direction, build_axes
from shapewright.geometry.outliers import remove_outliers
from shapewright.geometry.reading import MESH_SUFFIXES, check_mesh, flatten_scene, get_referenced_vertices, read_mesh
from shapewright.geometry.regions import EMPTY_REGION, FULL_REGION, Box, Region, cap_boundary_loops, parse_keep_region
from shapewright.geometry.stray_geometry import remove_outlier_components
from shapewright.geometry.writing import PRINTING_FORMATS, get_upright_axes
from shapewright.networks.point_networks import PlacementNetwork

ShapeSource = str | PathLike[str] | Trimesh | Scene | Tsdf | PointCloud | np.ndarray

MAX_CLOUD_POINT_COUNT = 8192  # a larger cloud is subsampled
SURFACE_POINT_COUNT = 4096
SHAPE_BOX_CORNERS = LONGEST_SIDE * (np.indices((2, 2, 2)).reshape(3, -1).T - 0.5)


class EditingRequest(NamedTuple):
    """A completion or an edit. `Model.complete` and `Model.edit` document the fields."""

    source: ShapeSource
    prompt: str = ""
    resolution: int = AUTOENCODER_RESOLUTION
    keep: Box | Sequence[Box] | None = None
    place: Box = "auto"
    up: Direction | None = None
    front: Direction | None = None
    straighten: bool = True
    strength: float | None = None  # None for a completion
    mode: str | None = None  # selects one of the modes that apply to the request
    steps: int | None = None
    guidance: float | None = None


class PlacedInput(NamedTuple):
    """The input in the grid's frame."""

    mesh: Trimesh | None  # None for a point cloud
    points: np.ndarray  # the point cloud, or a uniform sample of the mesh's surface
    placement: Placement
    source: CoordinateSystem  # `up` is None, because the placement's frame has the up axis
    warning: str  # about a ground plane or stray geometry; empty if there is none


def describe_source(source: ShapeSource) -> str:
    return str(source) if isinstance(source, str | PathLike) else "The input"


def read_source(source: ShapeSource) -> Trimesh | np.ndarray:
    """Return `source` as a validated mesh, or as a point cloud (n, 3) without outliers."""
    try:
        shape = load_source(source)
        if isinstance(shape, np.ndarray):
            return prepare_cloud(shape)
        check_mesh(shape)
        if not shape.area > 0:
            raise MeshError("all of its faces have zero area")
        return shape
    except MeshError as error:
        raise MeshError(f"{describe_source(source)}: {error}.") from error


def load_source(source: ShapeSource) -> Trimesh | np.ndarray:
    if isinstance(source, str | PathLike):
        path, suffixes = Path(source), MESH_SUFFIXES | CLOUD_SUFFIXES
        if path.suffix.lower() not in suffixes:
            raise MeshError(f"it is not a mesh or point cloud file; use one of {', '.join(sorted(suffixes))}")
        return read_cloud(path) if is_cloud_file(path) else read_mesh(path)
    if isinstance(source, Scene):
        return flatten_scene(source)
    if isinstance(source, Tsdf):
        return source.to_mesh()
    if isinstance(source, Trimesh):
        return source
    return extract_points(np.asarray(source.vertices if isinstance(source, PointCloud) else source))


def prepare_cloud(points: np.ndarray) -> np.ndarray:
    """Deduplicate and subsample `points`, and remove outliers, which would enlarge the bounding box.

    The result is shuffled, and does not depend on the order of `points`.
    """
    Frame.fit(points)  # rejects empty, degenerate and non-finite clouds
    points = np.unique(points, axis=0)
    if len(points) < MIN_POINT_COUNT:
        raise MeshError(f"it has {len(points)} distinct points, and completion needs at least {MIN_POINT_COUNT}")
    points = resample_points(np.random.default_rng(0).permutation(points), min(len(points), MAX_CLOUD_POINT_COUNT), 0)
    return remove_outliers(points)


def transform_to_grid(mesh: Trimesh, frame: Frame) -> Trimesh:
    return Trimesh(frame.to_grid(mesh.vertices), mesh.faces, process=False)


def sample_mesh_points(mesh: Trimesh) -> np.ndarray:
    """Return `SURFACE_POINT_COUNT` surface samples followed by the vertices, which fix the bounding box.

    The surface is sampled near the origin, because `sample_surface` returns float32.
    """
    vertices = get_referenced_vertices(mesh)
    frame = Frame.fit(vertices)
    samples = sample_surface(transform_to_grid(mesh, frame), SURFACE_POINT_COUNT, 0)
    return np.concatenate([frame.to_source(samples), vertices])


def find_coordinate_system(source: ShapeSource, shape: Trimesh | np.ndarray) -> CoordinateSystem:
    """`shape` is the result of `read_source(source)`."""
    if isinstance(source, Tsdf):
        return source.source
    suffix = get_source_suffix(source)
    if isinstance(shape, np.ndarray):
        return CoordinateSystem(parse_file_format(suffix))
    return get_coordinate_system(shape, suffix)


def select_axes(
    request: EditingRequest,
    coordinate_system: CoordinateSystem,
    points: np.ndarray,
    is_scan: bool,
    network: PlacementNetwork,
) -> np.ndarray:
    """Return the input's axes, from the request or else from the input.

    STL and 3MF files are usually but not always Z-up, so `network` decides. A scan has the tilt of its camera.
    """
    source, up = request.source, request.up
    if up is None and isinstance(source, Tsdf):
        _, source_up, source_front = get_upright_axes(source)
        return build_axes(source_up, source_front if request.front is None else request.front)
    if up is None and coordinate_system.file_format in PRINTING_FORMATS:
        up = "z" if predict_placement(network, points, is_scan).z_up_logits > 0 else "y"
    elif up is None:
        up = coordinate_system.up or "y"
    axes = build_axes(up, request.front)
    is_oblique = np.count_nonzero(axes) > 3  # an oblique direction is a measurement, and is not adjusted
    return estimate_aligned_axes(points, axes) if is_scan and request.straighten and not is_oblique else axes


def prepare_input(request: EditingRequest, network: PlacementNetwork) -> PlacedInput:
    """Read `request.source`, and orient and place it in the grid."""
    shape, warning = read_source(request.source), ""
    coordinate_system = find_coordinate_system(request.source, shape)
    if isinstance(shape, Trimesh) and not isinstance(request.source, Tsdf):
        up = (coordinate_system.up or "y") if request.up is None else request.up
        shape, message = remove_outlier_components(shape, build_axes(up, None))
        if message:
            warnings.warn(warning := f"{describe_source(request.source)}: {message}.", stacklevel=2)
    points, is_scan = (shape, True) if isinstance(shape, np.ndarray) else (sample_mesh_points(shape), False)
    axes = select_axes(request, coordinate_system, points, is_scan, network)
    source = coordinate_system._replace(up=None)
    method = request.place.strip().lower() if isinstance(request.place, str) else None
    if method == "auto":
        placement = place_with_network(points, axes, network, is_scan, request.prompt)
    elif method == "whole":
        placement = place_as_complete(points, axes)
    else:
        placement = place_in_box(points, axes, request.place)
    frame, observed_region = placement
    if isinstance(shape, np.ndarray):
        return PlacedInput(None, frame.to_grid(points), placement, source, warning)
    mesh = transform_to_grid(shape, frame)
    if observed_region.polytopes:
        mesh = cap_boundary_loops(mesh, observed_region)
    return PlacedInput(mesh, frame.to_grid(points[:SURFACE_POINT_COUNT]), placement, source, warning)


def select_known_regions(request: EditingRequest, placed_input: PlacedInput) -> tuple[Region, Region]:
    """Return the region where the input's material is preserved, and the region where its empty space is too."""
    frame, observed_region = placed_input.placement
    is_completion = request.strength is None
    if request.keep is None:
        return (FULL_REGION, observed_region) if is_completion else (EMPTY_REGION, EMPTY_REGION)
    region = parse_keep_region(request.keep, frame)
    inside_mask = region.compute_depth(placed_input.points) >= -1e-6
    can_extend = observed_region.polytopes and is_completion and (region.compute_depth(SHAPE_BOX_CORNERS) < 0).any()
    if not inside_mask.any() or (inside_mask.all() and not can_extend):
        raise ShapewrightError(
            f"--keep selects {'all' if inside_mask.any() else 'none'} of the input, whose bounding box is about "
            f"{format_bounding_box(frame.to_source(placed_input.points))}. Select a part of it, or omit --keep."
        )
    return region, region & observed_region if observed_region.polytopes else region
