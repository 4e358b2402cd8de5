import io

import numpy as np
import pytest

from shapewright.datasets.sources import list_meshes
from shapewright.errors import MeshError
from tests.datasets.factories import create_zip

OCCUPANCY = np.zeros((8, 8, 8), bool)
OCCUPANCY[:2, 1:8, 2:6] = True


def encode_binvox(occupancy, header):
    runs = np.column_stack([occupancy.transpose(0, 2, 1).ravel(), np.ones(occupancy.size)]).astype(np.uint8)
    return f"#binvox 1\n{header}\ndata\n".encode() + runs.tobytes()


def encode_npy_header(shape):
    header = io.BytesIO()
    np.lib.format.write_array_header_1_0(header, {"descr": "|u1", "fortran_order": False, "shape": shape})
    return header.getvalue()


def load_only_mesh(path):
    [entry] = list_meshes(path)
    return entry.load()


def test_read_npz_mesh_preserves_axes_and_numbers_the_grids_of_a_stack(tmp_path):
    np.savez(tmp_path / "stack.npz", voxels=np.stack([OCCUPANCY, np.zeros_like(OCCUPANCY)]), labels=[1, 2])
    entries = {entry.id: entry for entry in list_meshes(tmp_path)}
    assert entries["stack_0"].load().bounds.tolist() == [[0, 1, 2], [2, 8, 6]]
    with pytest.raises(MeshError, match="no occupied cell"):
        entries["stack_1"].load()


def test_read_npz_mesh_rejects_non_binary_values(tmp_path):
    np.savez(tmp_path / "distances.npz", OCCUPANCY - 0.5)
    with pytest.raises(MeshError, match="other than 0 and 1"):
        load_only_mesh(tmp_path)


def test_read_binvox_mesh_preserves_axes_and_units(tmp_path):
    (tmp_path / "a.binvox").write_bytes(encode_binvox(OCCUPANCY, "dim 8 8 8\ntranslate 10 0 0\nscale 16"))
    assert load_only_mesh(tmp_path).bounds.tolist() == [[10, 2, 4], [14, 16, 12]]


def test_read_binvox_mesh_rejects_a_truncated_file(tmp_path):
    (tmp_path / "a.binvox").write_bytes(encode_binvox(OCCUPANCY, "dim 8 8 8")[:125])
    with pytest.raises(MeshError, match="truncated"):
        load_only_mesh(tmp_path)


@pytest.mark.parametrize(
    ("shape", "data_size", "message"),
    [
        ((10**7, 32, 32, 32), 48, "truncated: its header declares shape"),
        ((10**5, 10**5, 10**5), 48, "truncated: its header declares shape"),
        ((10**9, 0, 0, 0), 0, "empty"),
        ((0, 8, 8, 8), 0, "empty"),
        ((2 * 10**6, 1, 1, 1), 2 * 10**6, "the limit is 1,000,000 per file"),
    ],
)
def test_read_npz_mesh_rejects_an_oversized_header_before_allocating(tmp_path, shape, data_size, message):
    (tmp_path / "a.npz").write_bytes(create_zip({"a.npy": encode_npy_header(shape) + bytes(data_size)}))
    with pytest.raises(MeshError, match=message):
        load_only_mesh(tmp_path)


def test_read_npz_mesh_does_not_load_other_arrays(tmp_path):
    members = {"grid.npy": encode_npy_header((8, 8, 8)) + OCCUPANCY.tobytes(), "ids.npy": encode_npy_header((10**15,))}
    (tmp_path / "a.npz").write_bytes(create_zip(members))
    assert load_only_mesh(tmp_path).bounds.tolist() == [[0, 1, 2], [2, 8, 6]]
