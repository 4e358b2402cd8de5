"""Write meshes for viewers, game engines and slicers: atomically, in the right unit and without loss of precision."""

import io
import math
import zipfile
from dataclasses import replace
from pathlib import Path

import numpy as np
from trimesh import Scene, Trimesh
from trimesh.exchange.stl import export_stl
from trimesh.transformations import translation_matrix
from trimesh.visual import TextureVisuals
from trimesh.visual.material import PBRMaterial

from shapewright.errors import MeshError, ShapewrightError
from shapewright.geometry.coordinates import (
    FORMAT_UNITS,
    FORMAT_UP_AXES,
    get_meters_per_unit,
    needs_conversion,
)
from shapewright.geometry.decimation import decimate_mesh
from shapewright.geometry.grid import IDENTITY_AXES, Frame, Tsdf
from shapewright.geometry.normals import compute_vertex_normals, split_normals
from shapewright.geometry.orientation import build_axes
from shapewright.geometry.printing import (
    DEFAULT_MIN_WALL_MM,
    MIN_SIZE_IN_WALLS,
    PrintReport,
    PrintScale,
    can_prepare,
    create_print_mesh,
    measure_print,
)
from shapewright.runtime.cache import write_atomically

PRINTING_FORMATS = ("stl", "3mf")
DEFAULT_PRINT_SIZE_MM = 100
THREE_MF_UNITS = ("micron", "millimeter", "centimeter", "inch", "foot", "meter")
BASE_COLOR = 0.62, 0.5, 0.38, 1.0  # linear RGBA
# Limits on the spacing of float32 values at a mesh's position, as fractions of its longest side.
NEGLIGIBLE_FLOAT32_SPACING = 1e-6  # exceeded from about 10 times that length from the origin
MAX_STL_FLOAT32_SPACING = 1e-4


def check_size_mm(size_mm: float | None) -> None:
    if size_mm is not None and not 0 < size_mm < math.inf:
        raise ShapewrightError(f"The size in millimeters must be finite and above 0, got {size_mm}.")


def check_min_wall_mm(min_wall_mm: float | None, file_format: str, size_mm: float | None, prepare: bool) -> None:
    """Reject a `min_wall_mm` that is invalid or would have no effect."""
    if min_wall_mm is None:
        return
    if file_format not in PRINTING_FORMATS or not prepare:
        cause = f"the format is {file_format}" if prepare else "preparation is off"
        raise ShapewrightError(f"The minimum wall applies to prepared STL and 3MF files only, but {cause}.")
    if not 0 <= min_wall_mm < math.inf:
        raise ShapewrightError(f"The minimum wall in millimeters must be finite and at least 0, got {min_wall_mm}.")
    if size_mm is not None and min_wall_mm > size_mm / MIN_SIZE_IN_WALLS:
        raise ShapewrightError(
            f"A minimum wall of {min_wall_mm:g} mm needs a size of at least {MIN_SIZE_IN_WALLS * min_wall_mm:g} mm, "
            f"got {size_mm:g}."
        )


def get_output_format(path: Path) -> str:
    if (file_format := path.suffix.lower().removeprefix(".")) not in FORMAT_UNITS:
        raise ShapewrightError(f'{path}: the suffix must be one of {", ".join(FORMAT_UNITS)}, got "{path.suffix}".')
    return file_format


def get_upright_axes(shape: Tsdf) -> np.ndarray:
    """Return the right, up and front directions of `shape` in source coordinates.

    A grid that was voxelized without reorientation still has its source's up axis.
    """
    if shape.frame.axes == IDENTITY_AXES and shape.source.up is not None:
        return build_axes(shape.source.up, None)
    return np.array(shape.frame.axes)


def apply_shading(mesh: Trimesh, color: tuple[float, ...] = BASE_COLOR) -> Trimesh:
    """Add normals and a matte material (glTF defaults to metallic). A vertex on a sharp edge is repeated per normal."""
    visual = TextureVisuals(material=PBRMaterial(baseColorFactor=color, metallicFactor=0.0, roughnessFactor=0.8))
    normals, vertex_indices, faces = split_normals(mesh.vertices, mesh.faces)
    return Trimesh(mesh.vertices[vertex_indices], faces, vertex_normals=normals, visual=visual, process=False)


def write_shape(
    path: Path,
    shape: Tsdf,
    size_mm: float | None = None,
    max_faces: int | None = None,
    in_source_coordinates: bool = False,
    source_units: str | None = None,
    *,
    prepare: bool = True,
    min_wall_mm: float | None = None,
) -> PrintReport | None:
    """Write the surface of `shape` in the format that the suffix of `path` names.

    By default, and whenever `size_mm` is set, the mesh stands centered on the format's ground plane. With
    `in_source_coordinates` it keeps the source's coordinates in the source's format, and its physical size and
    position in another format, rotated to that format's up axis. `source_units` overrides the source's unit.
    For STL and 3MF, `prepare` gives generated geometry flat feet and walls of at least `min_wall_mm` (default 0.8),
    and the measurements of the mesh are returned.
    Raise MeshError if `max_faces` cannot be met, or if the format cannot represent the coordinates.
    """
    file_format, units, unit_scale, rotation = get_output_format(path), None, 1.0, np.eye(3)
    check_size_mm(size_mm)
    check_min_wall_mm(min_wall_mm, file_format, size_mm, prepare)
    upright_axes, format_axes = get_upright_axes(shape), build_axes(FORMAT_UP_AXES[file_format], None)
    meters_per_unit, is_printed = get_meters_per_unit(FORMAT_UNITS[file_format]), file_format in PRINTING_FORMATS
    if keeps_position := in_source_coordinates and size_mm is None:
        source = shape.source._replace(units=source_units or shape.source.units)
        source_meters = meters_per_unit if source.units is None else get_meters_per_unit(source.units)
        print_scale = PrintScale(mm_per_grid_unit=1000 * source_meters / shape.frame.scale)
        if needs_conversion(source, file_format):
            unit_scale, rotation = source_meters / meters_per_unit, build_axes(upright_axes[1], None).T @ format_axes
        else:
            units = source.units
    else:
        size_mm = size_mm or (DEFAULT_PRINT_SIZE_MM if is_printed else None)
        print_scale = PrintScale(size_mm=size_mm or 0.0)

    if is_prepared := is_printed and prepare and can_prepare(shape, print_scale):
        mesh = create_print_mesh(
            shape, print_scale, DEFAULT_MIN_WALL_MM if min_wall_mm is None else min_wall_mm, max_faces
        )
    else:
        mesh = replace(shape, frame=Frame()).to_mesh()
        mesh = mesh if max_faces is None else decimate_mesh(mesh, max_faces)
    upright_vertices = mesh.vertices @ (shape.frame.axes @ upright_axes.T)
    if keeps_position:
        vertices = shape.frame.to_source(mesh.vertices) @ rotation * unit_scale
    else:
        vertices = _place_on_ground(upright_vertices, size_mm and size_mm / 1000 / meters_per_unit) @ format_axes
    write_mesh(path, Trimesh(vertices, mesh.faces, process=False), units)
    return measure_print(upright_vertices, mesh.faces, print_scale, is_prepared) if is_printed else None


def write_mesh(path: Path, mesh: Trimesh, units: str | None = None) -> None:
    """Write `mesh` with its coordinates unchanged. `path` appears only once it is complete.

    Only 3MF can declare `units`; its default is millimeters.
    """
    file_format = get_output_format(path)
    if file_format == "3mf":
        content = _encode_3mf(mesh, units or FORMAT_UNITS["3mf"])
    else:
        content = {"glb": _encode_glb, "obj": _encode_obj, "ply": _encode_ply, "stl": _encode_stl}[file_format](mesh)
    write_bytes(path, content)


def write_bytes(path: Path, content: bytes) -> None:
    """Write atomically, and name `path` in the error if the disk is full or not writable."""
    try:
        with write_atomically(path) as temporary_path:
            temporary_path.write_bytes(content)
    except OSError as error:
        raise ShapewrightError(f"{path} could not be written: {error.strerror}.") from error


def _place_on_ground(vertices: np.ndarray, size: float | None) -> np.ndarray:
    """Move +Y-up `vertices` onto the plane y = 0, and scale their longest side to `size`."""
    if size is not None:
        vertices = vertices * (size / np.ptp(vertices, axis=0).max())
    return vertices - (0, vertices[:, 1].min(), 0)


def _compute_float32_spacing(mesh: Trimesh) -> float:
    """Return the spacing of float32 values at the largest coordinate of `mesh`, as a fraction of its longest side."""
    return float(np.spacing(np.float32(np.abs(mesh.bounds).max())) / mesh.extents.max())


def _create_local_scene(mesh: Trimesh, shaded: bool) -> Scene:
    """Return a scene of `mesh`. Far from the origin, a node translation holds the position of recentered vertices."""
    is_far = _compute_float32_spacing(mesh) > NEGLIGIBLE_FLOAT32_SPACING
    origin = mesh.bounds.mean(axis=0) if is_far else np.zeros(3)
    local_mesh, scene = Trimesh(mesh.vertices - origin, mesh.faces, process=False), Scene()
    scene.add_geometry(apply_shading(local_mesh) if shaded else local_mesh, transform=translation_matrix(origin))
    return scene


def _encode_glb(mesh: Trimesh) -> bytes:
    return _create_local_scene(mesh, shaded=True).export(file_type="glb", include_normals=True)


def _encode_3mf(mesh: Trimesh, units: str) -> bytes:
    """trimesh always declares millimeters, so the `unit` attribute is replaced in its archive."""
    meters_per_unit = get_meters_per_unit(units)
    unit_names = [name for name in THREE_MF_UNITS if math.isclose(get_meters_per_unit(name), meters_per_unit)]
    if not unit_names:
        raise ShapewrightError(f'The unit of a 3MF file must be one of {", ".join(THREE_MF_UNITS)}, got "{units}".')
    exported, buffer = _create_local_scene(mesh, shaded=False).export(file_type="3mf"), io.BytesIO()
    with zipfile.ZipFile(io.BytesIO(exported)) as source, zipfile.ZipFile(buffer, "w", zipfile.ZIP_DEFLATED) as target:
        for name in source.namelist():
            target.writestr(name, source.read(name).replace(b'unit="millimeter"', f'unit="{unit_names[0]}"'.encode()))
    return buffer.getvalue()


def _encode_obj(mesh: Trimesh) -> bytes:
    """Use enough decimals for 8 significant digits of the longest side.

    Normals have their own indices, so a vertex on a sharp edge is written once.
    """
    decimal_count = max(8, 8 - math.floor(math.log10(mesh.extents.max())))
    normals, _, normal_indices = split_normals(mesh.vertices, mesh.faces)
    sections = (
        ("v" + f" %.{decimal_count}f" * 3, mesh.vertices),
        ("vn" + " %.6f" * 3, normals),
        ("f" + " %d//%d" * 3, np.stack([mesh.faces, normal_indices], axis=-1) + 1),
    )
    return "".join(f"{line}\n" * len(rows) % tuple(rows.ravel().tolist()) for line, rows in sections).encode()


def _encode_ply(mesh: Trimesh) -> bytes:
    """Use doubles far from the origin, which trimesh's exporter does not support.

    Normals are not split: PLY could do that only by repeating vertices, and its readers rely on the connectivity.
    """
    is_far = _compute_float32_spacing(mesh) > NEGLIGIBLE_FLOAT32_SPACING
    type_name, dtype = ("double", "<f8") if is_far else ("float", "<f4")
    vertices = np.empty(len(mesh.vertices), [("position", dtype, 3), ("normal", "<f4", 3)])
    vertices["position"], vertices["normal"] = mesh.vertices, compute_vertex_normals(mesh.vertices, mesh.faces)
    faces = np.empty(len(mesh.faces), [("count", "u1"), ("indices", "<i4", 3)])
    faces["count"], faces["indices"] = 3, mesh.faces
    header = [
        "ply",
        "format binary_little_endian 1.0",
        f"element vertex {len(vertices)}",
        *(f"property {type_name} {axis}" for axis in "xyz"),
        *(f"property float n{axis}" for axis in "xyz"),
        f"element face {len(faces)}",
        "property list uchar int vertex_indices",
        "end_header\n",
    ]
    return "\n".join(header).encode() + vertices.tobytes() + faces.tobytes()


def _encode_stl(mesh: Trimesh) -> bytes:
    """STL has only float32 and no transform, so reject a mesh that rounding would distort or make non-manifold."""
    spacing = _compute_float32_spacing(mesh)
    if spacing > MAX_STL_FLOAT32_SPACING or (
        spacing > NEGLIGIBLE_FLOAT32_SPACING
        and len(np.unique(mesh.vertices.astype(np.float32), axis=0)) < len(np.unique(mesh.vertices, axis=0))
    ):
        raise MeshError(
            f"The shape is {mesh.extents.max():.3g} long and has coordinates up to {np.abs(mesh.bounds).max():.7g}, "
            "too far from the origin for the float32 of STL. Use the format glb, 3mf, ply or obj, or set a size in "
            "millimeters, which moves the shape to the origin."
        )
    return export_stl(mesh)
