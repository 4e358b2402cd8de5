import io
from pathlib import Path

import numpy as np
import pytest
import trimesh

from shapewright.errors import MeshError
from shapewright.geometry.cloud_files import is_cloud_file, read_cloud

INPUTS = Path(__file__).parents[1] / "inputs"
POINTS = np.random.default_rng(0).normal(size=(40, 3)).astype(np.float32)
PLY_HEADER = (
    b"ply\nformat ascii 1.0\nelement vertex 9\nproperty float x\nproperty float y\nproperty float z\nend_header\n"
)


def serialize_array(array):
    stream = io.BytesIO()
    np.save(stream, array)
    return stream.getvalue()


def build_pcd_header(data):
    fields = "FIELDS label x y z\nSIZE 2 4 4 4\nTYPE U F F F\nCOUNT 2 1 1 1"
    return f"# .PCD v0.7\n{fields}\nWIDTH 41\nHEIGHT 1\nPOINTS 41\nDATA {data}\n".encode()


def test_read_cloud_round_trips_every_format(tmp_path):
    colored = np.hstack([POINTS, np.ones((40, 3))])
    np.save(tmp_path / "a.npy", colored)
    np.savetxt(tmp_path / "spaces.XYZ", colored, header="X Y Z R G B", comments="//")
    np.savetxt(tmp_path / "commas.xyz", POINTS, delimiter=",")
    trimesh.PointCloud(POINTS).export(tmp_path / "a.ply")
    with_nan_row = np.vstack([POINTS, np.full((1, 3), np.nan)])
    records = np.zeros(41, [("label", "<u2", 2), ("point", "<f4", 3)])
    records["point"] = with_nan_row
    (tmp_path / "binary.pcd").write_bytes(build_pcd_header("binary") + records.tobytes())
    (tmp_path / "text.pcd").write_bytes(
        build_pcd_header("ascii") + "".join(f"7 7 {x} {y} {z}\n" for x, y, z in with_nan_row).encode()
    )
    for path in tmp_path.iterdir():
        assert is_cloud_file(path)
        np.testing.assert_array_equal(read_cloud(path), POINTS, err_msg=path.name)


def test_is_cloud_file_is_false_for_ply_with_faces(tmp_path):
    trimesh.creation.box().export(tmp_path / "box.ply")
    assert not is_cloud_file(tmp_path / "box.ply")


@pytest.mark.parametrize(
    ("name", "content", "reason"),
    [
        ("a.xyz", b"", "empty"),
        ("a.xyz", b"1 2\n3 4\n", "not a valid XYZ"),
        ("a.xyz", b"1 nan 3\n4 nan 6\n", "all of its 2 points are NaN"),
        ("a.xyz", b"3\n1 2 3\n4 5 6\n", "truncated: it declares 3 points, and has 2"),
        ("a.xyz", b"1 2 3 9 9 9\n4 5 6 9", "truncated: its last row has 4 of 6"),
        ("a.xyz", b"1 2 3\n4 5\n7 8 9\n", "line 2 has 2 values"),
        ("a.xyz", b"1 2 3\n4 five 6\n", 'line 2 has "five"'),
        ("a.xyz", b"1 (2) 3\n4 5 6\n", "line 1 has"),
        ("a.xyz", b"1,250 980 3,750\n4 5 6\n", "decimals or thousands"),
        ("a.xyz", b"1,25,2,05,3,75\n4,5,0,25,1,5\n", "both columns and decimals"),
        ("a.ply", PLY_HEADER + b"1 2 3\n4 5 6\n", "truncated"),
        ("a.pcd", build_pcd_header("ascii") + b"7 7 1 2 3\n7 7 4 5", "declares 41 points, and has 1"),
        ("a.pcd", build_pcd_header("binary") + bytes(40), "declares 41 points, and has 2"),
        ("a.npy", serialize_array(POINTS)[:-8], "truncated"),
        ("a.npy", serialize_array(np.ones((40, 40))), "shape \\(40, 40\\)"),
        ("a.npy", b"not an array", "not a valid NPY"),
        ("a.ply", b"ply\nnonsense", "not a valid PLY"),
        ("a.pcd", build_pcd_header("binary_compressed"), "not compressed"),
        ("a.las", b"LASF", "not the suffix"),
    ],
)
def test_read_cloud_rejects_invalid_file_with_reason(tmp_path, name, content, reason):
    (tmp_path / name).write_bytes(content)
    with pytest.raises(MeshError, match=reason):
        read_cloud(tmp_path / name)


def test_read_cloud_keeps_full_precision_of_real_scans(test_data):
    clouds = {path.name: read_cloud(path) for path in (test_data / "scans").iterdir()}
    assert clouds["airplane.pcd"].shape == (753, 3)
    assert clouds["redwood-01184.ply"].shape == (8000, 3)
    assert clouds["points_agisoft.xyz"][0].tolist() == [665187.522077, 5648349.895035, 241.767693]


@pytest.mark.parametrize(
    "text",
    [
        "1,25 2,5 3,75\n4,5 0,25 -1\n",
        "1,25\t2,5\t3,75\r\n4,5\t0,25\t-1\r\n",
        "1,25;2,5;3,75;\n;;;\n4,5;0,25;-1;\n",
        '"1,25","2,5","3,75"\n"4,5","0,25",-1\n',
        "1.25, 2.5, 3.75\n4.5, .25, -1e0",
        "X Y Z\n1.25 2.5 3.75\n4.5 0.25 -1\n",
        "Scan 3 of 5\n\n2\n1.25 2.5 3.75\n4.5 0.25 -1\n",
        "id;Z [m];X [m];Y [m]\np1;3.75;1.25;2.5\np2;-1;4.5;0.25\n",
        "1.25 2.5 3.75\nnan nan nan\n1 inf 2\n4.5 0.25 -1  # last\n",
    ],
)
def test_read_cloud_gives_the_same_points_for_each_xyz_dialect(tmp_path, text):
    (tmp_path / "scan.xyz").write_bytes(text.encode())
    assert read_cloud(tmp_path / "scan.xyz").tolist() == [[1.25, 2.5, 3.75], [4.5, 0.25, -1]]


@pytest.mark.parametrize("text", ["1,250.5 2 3\n4 5 6\n", "1.250,5 2 3\n4 5 6\n"])
def test_read_cloud_removes_unambiguous_thousands_separators(tmp_path, text):
    (tmp_path / "scan.xyz").write_text(text)
    assert read_cloud(tmp_path / "scan.xyz").tolist() == [[1250.5, 2, 3], [4, 5, 6]]


@pytest.mark.parametrize(
    "array", [POINTS.T, np.hstack([POINTS, POINTS]).T, POINTS[None], np.rec.fromarrays(POINTS.T, names="x,y,z")]
)
def test_read_cloud_accepts_common_array_layouts(tmp_path, array):
    np.save(tmp_path / "scan.npy", array)
    np.testing.assert_array_equal(read_cloud(tmp_path / "scan.npy"), POINTS)


@pytest.mark.parametrize(
    ("name", "point_count"),
    [("nan-cloud/chair.ply", 2000), ("nan-cloud/chair.xyz", 2000), ("transposed-cloud/chair.npy", 2048)],
)
def test_read_cloud_recovers_the_chair(name, point_count):
    points = read_cloud(INPUTS / name)
    assert len(points) == point_count
    assert np.ptp(points, axis=0) == pytest.approx([0.46, 0.9, 0.5], abs=0.02)
