"""Tests of the glTF reader, on exported files and on minimal documents with known geometry."""

import base64
import json
from pathlib import Path

import DracoPy
import meshopt
import numpy as np
import pytest
import trimesh

from shapewright.errors import MeshError
from shapewright.geometry.gltf import parse_gltf
from shapewright.geometry.gltf_document import COMPONENT_DTYPES, DirectoryResolver

INPUTS = Path(__file__).parents[1] / "inputs"
TABLE = ((1.2, 0.75, 0.8), 0.1036)
CHAIR = ((0.46, 0.9, 0.5), 0.0318)
CUBE = trimesh.creation.box(bounds=[[0, 0, 0], [1, 1, 1]])


def read_triangles(data, resolver=None):
    parts = [
        trimesh.Trimesh(vertices, faces, process=False).apply_transform(transform)
        for vertices, faces, transform in parse_gltf(data, resolver)
    ]
    return trimesh.util.concatenate(parts)


class Builder:
    """Builds a glTF document, which starts with one node that holds the unit cube."""

    def __init__(self):
        self.node = {"mesh": 0}
        self.root = {"asset": {"version": "2.0"}, "buffers": [], "bufferViews": [], "accessors": []}
        self.attributes = {"POSITION": self.add_accessor(CUBE.vertices)}
        self.primitive = {"attributes": self.attributes, "indices": self.add_accessor(CUBE.faces.reshape(-1, 1), "u2")}
        self.root |= {"scenes": [{"nodes": [0]}], "nodes": [self.node], "meshes": [{"primitives": [self.primitive]}]}

    def append_item(self, collection, item):
        self.root[collection].append(item)
        return len(self.root[collection]) - 1

    def add_view(self, data):
        buffer = self.append_item("buffers", {"uri": "data:;base64," + base64.b64encode(data).decode()})
        return self.append_item("bufferViews", {"buffer": buffer, "byteLength": len(data)})

    def add_accessor(self, values, dtype="f4", **properties):
        values = np.asarray(values, dtype)
        accessor = {
            "bufferView": self.add_view(values.tobytes()),
            "componentType": next(code for code, name in COMPONENT_DTYPES.items() if values.dtype == name),
            "type": {1: "SCALAR", 3: "VEC3", 4: "VEC4", 16: "MAT4"}[values.shape[1]],
            "count": len(values),
        }
        return self.append_item("accessors", accessor | properties)

    def add_draco_data(self, data):
        compression = {"bufferView": self.add_view(data), "attributes": {"POSITION": 0}}
        self.primitive["extensions"] = {"KHR_draco_mesh_compression": compression}

    def add_meshopt_data(self, accessor_index, data, extension="EXT_meshopt_compression", **properties):
        accessor = self.root["accessors"][accessor_index]
        compression = self.root["bufferViews"][self.add_view(data)] | {"count": accessor["count"]} | properties
        view = {"buffer": self.append_item("buffers", {}), "extensions": {extension: compression}}
        accessor["bufferView"] = self.append_item("bufferViews", view)

    def read_mesh(self, resolver=None):
        return read_triangles(json.dumps(self.root).encode(), resolver)


@pytest.fixture
def builder():
    return Builder()


@pytest.mark.parametrize(
    ("name", "extents", "volume"),
    [
        ("draco-glb/table.glb", *TABLE),
        ("meshopt-glb/table.glb", *TABLE),
        ("quantized-glb/table.glb", *TABLE),
        ("skinned-glb/chair.glb", *CHAIR),
        ("gltf-instances/table.glb", *TABLE),
        ("gltf-fans/table.glb", *TABLE),
        ("gltf-sparse/chair.glb", *CHAIR),
        ("gltf-morph/table.glb", (1.8, 0.75, 0.8), 0.142),
    ],
)
def test_parse_gltf_returns_the_modeled_size_and_volume(name, extents, volume):
    mesh = read_triangles((INPUTS / name).read_bytes())
    assert mesh.extents == pytest.approx(extents, abs=1e-3)
    assert mesh.volume == pytest.approx(volume, rel=0.03)


@pytest.mark.parametrize("extension", ["EXT_meshopt_compression", "KHR_meshopt_compression"])
@pytest.mark.parametrize("index_mode", ["TRIANGLES", "INDICES"])
def test_parse_gltf_decodes_meshopt_with_a_filter(builder, extension, index_mode):
    rows = meshopt.encode_filter_exp(CUBE.vertices * 2.5, 16)
    data = meshopt.encode_gltf_buffer(rows, "ATTRIBUTES", version=int(extension.startswith("KHR")))
    builder.add_meshopt_data(0, data, extension, mode="ATTRIBUTES", byteStride=12, filter="EXPONENTIAL")
    data = meshopt.encode_gltf_buffer(CUBE.faces.astype(np.uint32), index_mode)
    builder.add_meshopt_data(1, data, extension, mode=index_mode, byteStride=2)
    builder.root["extensionsRequired"] = [extension]
    assert builder.read_mesh().volume == pytest.approx(2.5**3)


def test_parse_gltf_normalizes_integer_positions_in_draco_data(builder):
    positions = (CUBE.vertices * 65535).astype(np.uint16)
    builder.attributes["POSITION"] = builder.add_accessor(positions, "u2", normalized=True)
    builder.add_draco_data(DracoPy.encode(positions, CUBE.faces))
    assert builder.read_mesh().volume == pytest.approx(1)


def test_parse_gltf_names_the_codec_of_corrupt_data(builder):
    builder.add_meshopt_data(0, b"corrupt", mode="ATTRIBUTES", byteStride=12)
    with pytest.raises(MeshError, match="meshopt data is corrupt"):
        builder.read_mesh()
    builder.add_draco_data(DracoPy.encode(CUBE.vertices, CUBE.faces)[:30])
    with pytest.raises(MeshError, match="Draco data is corrupt"):
        builder.read_mesh()


@pytest.mark.parametrize(("mode", "indices"), [(5, [0, 1, 3, 2, 2]), (6, [0, 1, 2, 3])])
def test_parse_gltf_triangulates_strips_and_fans_with_one_winding(builder, mode, indices):
    square = np.array([[0, 0, 0], [1, 0, 0], [1, 1, 0], [0, 1, 0]])
    builder.attributes["POSITION"] = builder.add_accessor(square)
    builder.primitive |= {"mode": mode, "indices": builder.add_accessor(np.c_[indices], "u1")}
    mesh = builder.read_mesh()
    assert mesh.face_normals.tolist() == [[0, 0, 1]] * 2
    assert mesh.centroid == pytest.approx([0.5, 0.5, 0])


def test_parse_gltf_prefers_node_weights_for_a_sparse_morph_target(builder):
    top_rows = np.flatnonzero(CUBE.vertices[:, 1]).astype("u1")
    sparse = {
        "count": 4,
        "indices": {"bufferView": builder.add_view(top_rows.tobytes()), "componentType": 5121},
        "values": {"bufferView": builder.add_view(np.float32([[0, 1, 0]] * 4).tobytes())},
    }
    target = builder.append_item("accessors", {"type": "VEC3", "componentType": 5126, "count": 8, "sparse": sparse})
    builder.primitive["targets"] = [{"POSITION": target}]
    builder.root["meshes"][0]["weights"] = [0.5]
    builder.root["scenes"][0]["nodes"].append(builder.append_item("nodes", {"mesh": 0, "weights": [2]}))
    assert builder.read_mesh().volume == pytest.approx(1.5 + 3)


def test_parse_gltf_blends_all_joint_sets_and_ignores_the_skinned_node_transform(builder):
    builder.root["nodes"] += [{"scale": [-1, 1, 1]}, {"scale": [-1, 1, 1], "translation": [0, 10, 0]}]
    inverse_bind_matrix = trimesh.transformations.translation_matrix([2, 0, 0]).T.ravel()
    builder.root["skins"] = [{"joints": [1, 2], "inverseBindMatrices": builder.add_accessor([inverse_bind_matrix] * 2)}]
    builder.node |= {"skin": 0, "scale": [0.01] * 3}
    for index, weight in enumerate([204, 51]):
        builder.attributes[f"JOINTS_{index}"] = builder.add_accessor([[index, 99, 0, 0]] * 8, "u1")
        builder.attributes[f"WEIGHTS_{index}"] = builder.add_accessor([[weight, 0, 0, 0]] * 8, "u1", normalized=True)
    mesh = builder.read_mesh()
    np.testing.assert_allclose(mesh.bounds, [[-3, 2, 0], [-2, 3, 1]], atol=1e-9)
    assert mesh.volume == pytest.approx(1)


def test_parse_gltf_transforms_instances_before_their_node_and_keeps_mirrored_ones_outward(builder):
    attributes = {
        "TRANSLATION": builder.add_accessor([[5, 0, 0], [0, 0, 0]]),
        "ROTATION": builder.add_accessor([[0, 0, 23170, 23170], [0, 0, 0, 32767]], "i2", normalized=True),
        "SCALE": builder.add_accessor([[3, 1, 1], [-1, 1, 1]]),
    }
    builder.node |= {"scale": [2, 1, 1], "extensions": {"EXT_mesh_gpu_instancing": {"attributes": attributes}}}
    mesh = builder.read_mesh()
    np.testing.assert_allclose(mesh.bounds, [[-2, 0, 0], [10, 3, 1]], atol=1e-9)
    assert mesh.volume == pytest.approx(8)


def test_parse_gltf_reads_only_the_visible_nodes_of_the_default_scene(builder):
    hidden_node = {"children": [0], "extensions": {"KHR_node_visibility": {"visible": False}}}
    builder.root["nodes"] += [{"mesh": 0, "scale": [2, 2, 2]}, hidden_node]
    builder.root |= {"scene": 1, "scenes": [{"nodes": [0]}, {"nodes": [1, 2]}]}
    assert builder.read_mesh().volume == pytest.approx(8)


def test_parse_gltf_reads_a_deep_hierarchy_without_scenes(builder):
    builder.root["nodes"] += [{"children": [index], "translation": [1, 0, 0]} for index in range(3000)]
    del builder.root["scenes"]
    assert builder.read_mesh().bounds[:, 0].tolist() == [3000, 3001]


def test_parse_gltf_names_only_the_required_extensions_that_may_affect_geometry(builder):
    builder.root["extensionsRequired"] = ["KHR_materials_unlit", "KHR_texture_basisu", "KHR_lights_punctual"]
    assert builder.read_mesh().volume == pytest.approx(1)
    builder.root["extensionsRequired"].append("ACME_mesh_codec")
    with pytest.raises(MeshError, match="extensions: ACME_mesh_codec;"):
        builder.read_mesh()


@pytest.mark.parametrize(
    ("collection", "index", "properties", "message"),
    [
        ("nodes", 0, {"children": [0]}, "its own ancestor"),
        ("nodes", 0, {"children": [0, 0]}, "more than once"),
        ("nodes", 0, {"mesh": -1}, 'index -1 of "meshes"'),
        ("scenes", 0, {"nodes": []}, "no faces in its default scene"),
        ("accessors", 0, {"count": 9}, "declares 9 elements"),
        ("accessors", 0, {"count": 7}, "out of range for 7 vertices"),
        ("accessors", 0, {"count": 10**12, "sparse": {"count": 1}}, "the limit is 2 GB"),
        ("accessors", 1, {"count": 3 * 10**12}, "1,000,000,000,000 faces"),
        ("bufferViews", 0, {"byteLength": 97}, "buffer 0 is truncated"),
        ("buffers", 0, {"uri": "cube.bin"}, '"cube.bin" is a separate file'),
    ],
)
def test_parse_gltf_rejects_an_invalid_document_with_its_cause(builder, collection, index, properties, message):
    builder.root[collection][index] |= properties
    with pytest.raises(MeshError, match=message):
        builder.read_mesh()


def test_parse_gltf_rejects_too_many_instances_before_reading_them(builder):
    attributes = {"TRANSLATION": builder.add_accessor([[0, 0, 0]], count=2_000_000)}
    builder.node["extensions"] = {"EXT_mesh_gpu_instancing": {"attributes": attributes}}
    with pytest.raises(MeshError, match="24,000,000 faces"):
        builder.read_mesh()


def test_parse_gltf_rejects_an_oversized_meshopt_view_before_decoding_it(builder):
    builder.add_meshopt_data(0, b"corrupt", mode="ATTRIBUTES", byteStride=12, count=10**9)
    with pytest.raises(MeshError, match="the limit is 2 GB"):
        builder.read_mesh()


def test_parse_gltf_rejects_every_truncation_of_a_glb_file():
    data = (INPUTS / "gltf-fans/table.glb").read_bytes()
    for length in range(4, len(data)):
        with pytest.raises(MeshError, match="truncated"):
            parse_gltf(data[:length], None)


@pytest.mark.parametrize("data", [b'{"asset": {"version": "1.0"}}', b"glTF\x01" + bytes(15)])
def test_parse_gltf_rejects_version_1(data):
    with pytest.raises(MeshError, match="glTF version is 1"):
        parse_gltf(data, None)


def test_directory_resolver_reads_percent_encoded_names_only_below_its_directory(builder, tmp_path):
    (tmp_path / "model/my buffers").mkdir(parents=True)
    for name in ["outside.bin", "model/outside.bin", "model/my buffers/würfel.bin"]:
        (tmp_path / name).write_bytes(CUBE.vertices.astype("f4").tobytes())
    resolver = DirectoryResolver(tmp_path / "model/cube.gltf")
    builder.root["buffers"][0]["uri"] = "my%20buffers/w%C3%BCrfel.bin"
    assert builder.read_mesh(resolver).volume == pytest.approx(1)
    for uri, message in [
        ("%2E%2E/outside.bin", "outside the directory"),
        (str(tmp_path / "outside.bin"), "absolute path"),
        ((tmp_path / "outside.bin").as_uri(), "URL"),
        ("missing.bin", '"missing.bin" cannot be read: there is no such file'),
    ]:
        builder.root["buffers"][0]["uri"] = uri
        with pytest.raises(MeshError, match=message):
            builder.read_mesh(resolver)
