import struct
from pathlib import Path

import numpy as np
import pytest
import trimesh

from shapewright.errors import MeshError
from shapewright.geometry.reading import MESH_SUFFIXES, check_mesh, parse_mesh, read_mesh

TRIANGLE = "v 0 0 0\nv 1 0 0\nv 0 1 0\n"


def build_polygon_obj(outline):
    """Return an OBJ file with one face, rotated into a slanted plane."""
    vertices = "".join(f"v {0.6 * x} {y} {0.8 * x}\n" for x, y in outline)
    return f"{vertices}f {' '.join(str(k + 1) for k in range(len(outline)))}\n".encode()


@pytest.mark.parametrize("suffix", sorted(MESH_SUFFIXES))
def test_read_mesh_round_trips_every_format(tmp_path, suffix):
    box = trimesh.creation.box(bounds=[[1, 2, 3], [2, 4, 6]])
    box.export(tmp_path / f"box{suffix}")
    mesh = read_mesh((tmp_path / f"box{suffix}").rename(tmp_path / f"box{suffix.upper()}"))
    assert np.allclose(mesh.bounds, box.bounds)
    assert mesh.volume == pytest.approx(6)


def test_parse_mesh_transforms_instances_and_keeps_mirrored_winding():
    scene = trimesh.Scene()
    scene.add_geometry(trimesh.creation.box(), geom_name="box")
    mirrored = trimesh.transformations.translation_matrix([5, 0, 0]) @ np.diag([-2.0, 1, 1, 1])
    scene.graph.update(frame_to="copy", matrix=mirrored, geometry="box")
    mesh = parse_mesh(scene.export(file_type="glb"), ".glb")
    assert np.allclose(mesh.bounds[:, 0], [-0.5, 6])
    assert mesh.volume == pytest.approx(3)


def test_parse_obj_resolves_negative_indices_per_line():
    mesh = parse_mesh(f"{TRIANGLE}f -3 -2 -1\nv 0 0 5\nv 1 0 5\nv 0 1 5\nf -3 -2 -1\n".encode(), ".obj")
    assert mesh.triangles[:, :, 2].tolist() == [[0, 0, 0], [5, 5, 5]]


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16", "latin-1"])
def test_parse_obj_accepts_unusual_syntax_and_encodings(encoding):
    text = (
        "v 0 0 0 1 0 0\r\n# chaise pliée à côté\r\nmtllib no.mtl\r\n  v\t1 0 0 # right\r\nv 1 1 \\\r\n0\r\nv 0 1 0\r\n"
        "v 99 99 99\r\nvt 0 0\r\nvn 0 0 1\r\nl 1 5\r\nf 1 2\r\nf 1/1/1 2//1 3/1 4 # a square"
    )
    mesh = parse_mesh(text.encode(encoding), ".obj")
    assert mesh.area == 1
    assert mesh.vertices.max() == 1


@pytest.mark.parametrize(
    ("outline", "area"),
    [
        ([(0, 0), (2, 1), (0, 2), (1, 1)], 1),
        ([(0, 0), (3, 0), (3, 3), (2, 3), (2, 1), (1, 1), (1, 3), (0, 3), (0, 1)], 7),
        ([(0, 0), (3, 0), (3, 3), (0, 3), (0, 0), (1, 1), (1, 2), (2, 2), (2, 1), (1, 1)], 8),
    ],
    ids=["dart", "u", "ring"],
)
def test_triangulate_polygons_preserves_concavities_for_any_start_corner(outline, area):
    for start in range(len(outline)):
        rotated = outline[start:] + outline[:start]
        assert parse_mesh(build_polygon_obj(rotated), ".obj").area == pytest.approx(area)
        assert parse_mesh(build_polygon_obj(rotated[::-1]), ".obj").area == pytest.approx(area)


def test_triangulate_polygons_accepts_self_intersecting_outline():
    outline = np.random.default_rng(0).random((30, 2)).tolist()
    assert len(parse_mesh(build_polygon_obj(outline), ".obj").faces) == 28


@pytest.mark.parametrize(
    ("content", "suffix", "reason"),
    [
        ("", ".stl", "empty"),
        (TRIANGLE, ".obj", "no faces"),
        ("f 1 2 3", ".obj", "no vertices"),
        (TRIANGLE + "f 1 2 4", ".obj", "does not exist"),
        (TRIANGLE + "f -1 -2 -4", ".obj", "does not exist"),
        (TRIANGLE + "f 0 1 2", ".obj", "start at 1"),
        (TRIANGLE + "f 1 2 x", ".obj", "not a valid OBJ"),
        (TRIANGLE + "v \nv 1 1 1\nf 1 2 4", ".obj", "no coordinates"),
        (TRIANGLE + "v nan 0 0\nf 1 2 4", ".obj", "NaN"),
        (TRIANGLE + "f 1 1 1", ".obj", "no extent"),
        ("OFF\n3 1 0\n0 0 0\n1 0 0\n0 1 0\n3 0 1 7\n", ".off", "does not exist|outside the range"),
        ("solid\n" + 3 * ("facet\n" + 4 * "vertex 0 1 2\n" + "endloop\n") + "endsolid", ".stl", "12 for 3 facets"),
        (TRIANGLE + "f 1 2 3", ".fbx", "not the suffix"),
    ],
)
def test_parse_mesh_rejects_invalid_file_with_reason(content, suffix, reason):
    with pytest.raises(MeshError, match=reason):
        parse_mesh(content.encode(), suffix)


@pytest.mark.parametrize("suffix", sorted(MESH_SUFFIXES))
def test_parse_mesh_rejects_random_bytes(suffix):
    with pytest.raises(MeshError):
        parse_mesh(np.random.default_rng(0).bytes(500), suffix)


def test_missing_file_and_empty_mesh_raise_mesh_error(tmp_path):
    with pytest.raises(MeshError, match="cannot be opened"):
        read_mesh(tmp_path / "missing.obj")
    with pytest.raises(MeshError, match="no faces"):
        check_mesh(trimesh.Trimesh())


CORNERS = [(0, 0, 0), (2, 0, 0), (2, 1, 0), (1, 1, 0), (1, 2, 0), (0, 2, 0), (0, 0, 1)]
POLYGONS = [(0, 1, 6), (2, 3, 4, 5, 0, 1), (0, 5, 6)]  # an L of area 3 between two triangles of area 1


@pytest.mark.parametrize("file_format", ["ascii", "binary_little_endian", "binary_big_endian", "off"])
def test_parse_mesh_triangulates_mixed_face_sizes_with_colors(file_format):
    header = (
        f"ply\r\nformat {file_format} 1.0\r\nelement vertex 7\r\nproperty float x\r\nproperty double y\r\n"
        "property float32 z\r\nelement face 3\r\ncomment red\r\n"
        "property list uchar uint vertex_indices\r\nproperty uchar red\r\nend_header\r\n"
    )
    faces, byte_order = [(len(face), *face, 255) for face in POLYGONS], "<" if "little" in file_format else ">"
    body = "".join(" ".join(map(str, row)) + "\r\n" for row in CORNERS + faces).encode()
    if "binary" in file_format:
        body = b"".join(struct.pack(f"{byte_order}fdf", *corner) for corner in CORNERS)
        body += b"".join(struct.pack(f"{byte_order}B{face[0]}IB", *face) for face in faces)
    content, suffix = (b"OFF7 3 0\n" + body, ".off") if file_format == "off" else (header.encode() + body, ".ply")
    assert parse_mesh(content, suffix).area == pytest.approx(5)


@pytest.mark.parametrize("file_type", ["ply", "ply text", "stl", "stl_ascii", "off", "glb", "3mf", "dae"])
def test_parse_mesh_rejects_truncated_file(file_type):
    sphere = trimesh.creation.icosphere(1)
    content = (
        sphere.export(file_type="ply", encoding="ascii") if " " in file_type else sphere.export(file_type=file_type)
    )
    content = content.encode() if isinstance(content, str) else content
    for fraction in np.linspace(0.02, 0.98, 25):
        with pytest.raises(MeshError):
            parse_mesh(content[: int(fraction * len(content))], f".{file_type[:3]}")


def test_parse_obj_rejects_unterminated_line_with_unreferenced_vertices():
    with pytest.raises(MeshError, match="seems truncated"):
        parse_mesh(f"{TRIANGLE * 3}f 1 2 3\nf 4 5".encode(), ".obj")


@pytest.mark.parametrize("last_line", ["f", "f 3/1", "f 3/1 2/1 1", "f 3/1 2/1 1/"])
def test_parse_obj_rejects_truncated_face(last_line):
    parse_mesh(f"{TRIANGLE}f 1/1 2/1 3/1".encode(), ".obj")
    with pytest.raises(MeshError, match="truncated"):
        parse_mesh(f"{TRIANGLE}f 1/1 2/1 3/1\n{last_line}".encode(), ".obj")


def test_parse_mesh_rejects_ascii_stl_truncated_in_second_solid():
    solid = trimesh.creation.box().export(file_type="stl_ascii").encode() + b"\n"
    assert len(parse_mesh(2 * solid, ".stl").faces) == 24
    with pytest.raises(MeshError, match="truncated"):
        parse_mesh(solid + solid[:300], ".stl")


def export_binary_stl(mesh, header=b"", face_count=None):
    count = struct.pack("<I", len(mesh.faces) if face_count is None else face_count)
    return header.ljust(80) + count + mesh.export(file_type="stl")[84:]


@pytest.mark.parametrize("header", [b"", b"solid facet"])
@pytest.mark.parametrize(
    "trailer",
    [b"\r\n", bytes(50), bytes(4096), b"endsolid box\n" * 50, np.random.default_rng(0).bytes(50_000)],
    ids=["newline", "one record", "padding", "text", "random"],
)
def test_parse_stl_ignores_trailing_bytes(header, trailer):
    mesh = parse_mesh(export_binary_stl(trimesh.creation.box(), header) + trailer, ".stl")
    assert (len(mesh.faces), mesh.volume) == (12, pytest.approx(1))


@pytest.mark.parametrize("face_count", [0, 5, 11])
def test_parse_stl_reads_triangles_beyond_wrong_face_count(face_count):
    mesh = parse_mesh(export_binary_stl(trimesh.creation.box(), face_count=face_count) + bytes(120), ".stl")
    assert (len(mesh.faces), mesh.volume) == (12, pytest.approx(1))


def test_parse_stl_reads_concatenated_binary_files():
    assert parse_mesh(2 * export_binary_stl(trimesh.creation.box()), ".stl").volume == pytest.approx(2)


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
def test_parse_stl_reads_uppercase_ascii_in_any_encoding(encoding):
    text = trimesh.creation.box().export(file_type="stl_ascii").upper()
    assert parse_mesh(text.encode(encoding), ".stl").volume == pytest.approx(1)


def test_parse_stl_reports_declared_count_of_truncated_file():
    with pytest.raises(MeshError, match=r"truncated.*declares 4,000,000,000 faces"):
        parse_mesh(export_binary_stl(trimesh.creation.box(), b"solid", 4_000_000_000), ".stl")


@pytest.mark.parametrize("file_format", ["ascii", "binary_big_endian"])
@pytest.mark.parametrize(
    "strips",
    [[[0, 1, 2, 3, 4, -1, 4, 3, 5, -1]], [[0, 1, 2, 3, 4], [4, 3, 5]], [[0, 1, 2, 3, 4, 4, 4, 4, 4, 3, 5]]],
    ids=["separators", "records", "degenerate triangles"],
)
def test_parse_ply_orients_triangle_strips_and_keeps_faces(file_format, strips):
    header = (
        f"ply\nformat {file_format} 1.0\nelement vertex 7\nproperty int x\nproperty int y\nproperty int z\n"
        f"element tristrips {len(strips)}\nproperty list int int vertex_indices\n"
        "element face 1\nproperty list int int vertex_indices\nend_header\n"
    )
    values = [value for index in range(7) for value in (index % 2, index // 2, 0)]
    values += [value for indices in [*strips, [4, 5, 6]] for value in (len(indices), *indices)]
    body = " ".join(map(str, values)).encode() if file_format == "ascii" else np.array(values, ">i4").tobytes()
    mesh = parse_mesh(header.encode() + body, ".ply")
    assert (mesh.area, mesh.face_normals.tolist()) == (2.5, [[0, 0, 1]] * 5)


@pytest.mark.parametrize(
    ("name", "extents", "volume", "units"),
    [
        ("slicer-3mf-helpers/prusa.3mf", (60, 40, 20), 36_000, "millimeters"),
        ("slicer-3mf-helpers/bambu.3mf", (60, 40, 20), 36_000, "millimeters"),
        ("3mf-item-path/bracket.3mf", (50, 30, 40), 19_680, "millimeters"),
        ("3mf-inch/chair.3mf", (2, 2.25, 4), 2.5625, "inches"),
        ("stl-trailing-bytes/bracket.stl", (50, 30, 40), 19_680, None),
        ("ply-tristrips/table.ply", (1.2, 0.75, 0.8), 0.1036, None),
        ("dae-in-folder/chair.dae", (0.46, 0.9, 0.5), 0.031836, "meters"),
    ],
)
def test_read_mesh_returns_dimensions_and_units_of_sample_file(name, extents, volume, units):
    mesh = read_mesh(Path(__file__).parents[1] / "inputs" / name)
    assert (*mesh.extents, mesh.volume) == pytest.approx((*extents, volume))
    assert (mesh.units, mesh.metadata["file_format"]) == (units, name[-3:])


@pytest.mark.parametrize(
    ("content", "suffix"),
    [(b"OFF\n3 30000000 0\n", ".off"), (b"ply\nformat ascii 1.0\nelement face 30000000\nend_header\n", ".ply")],
)
def test_parse_mesh_rejects_declared_face_count_above_limit(content, suffix):
    with pytest.raises(MeshError, match="30,000,000 faces, and the limit"):
        parse_mesh(content, suffix)


def test_size_limits_are_checked_before_loading(tmp_path):
    with (tmp_path / "huge.stl").open("wb") as file:
        file.truncate(2_100_000_000)
    with pytest.raises(MeshError, match=r"2\.1 GB, and the limit is 2"):
        read_mesh(tmp_path / "huge.stl")
    scene = trimesh.Scene({"ball": trimesh.creation.icosphere(6)})
    for copy in range(250):
        scene.graph.update(frame_to=f"copy {copy}", matrix=np.eye(4), geometry="ball")
    with pytest.raises(MeshError, match="limit is 20,000,000"):
        parse_mesh(scene.export(file_type="glb"), ".glb")
