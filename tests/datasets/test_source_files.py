import shutil
import zipfile
from pathlib import Path

import pytest
import trimesh

from shapewright.datasets.sources import list_meshes
from tests.datasets.factories import create_zip, write_box


def test_read_mesh_resolves_the_buffers_of_a_zipped_gltf_file(tmp_path):
    (tmp_path / "meshes/a").mkdir(parents=True)
    trimesh.creation.box((1, 2, 3)).export(tmp_path / "meshes/a/box.gltf")
    assert len(list((tmp_path / "meshes/a").iterdir())) > 1
    archive_path = Path(shutil.make_archive(tmp_path / "meshes", "zip", tmp_path / "meshes"))
    assert list_meshes(archive_path)[0].load().volume == pytest.approx(6)


def test_list_files_follows_each_directory_symlink_once(tmp_path):
    write_box(tmp_path / "meshes/chair/a.obj", 1, 2, 1)
    write_box(tmp_path / "external/b.obj", 1, 9, 1)
    (tmp_path / "meshes/bed").symlink_to(tmp_path / "external")
    (tmp_path / "meshes/chair/loop").symlink_to(tmp_path / "meshes")
    assert [entry.name for entry in list_meshes(tmp_path / "meshes")] == ["bed/b.obj", "chair/a.obj"]


@pytest.mark.parametrize("compression", [zipfile.ZIP_STORED, zipfile.ZIP_DEFLATED])
@pytest.mark.parametrize("source", [".", "ShapeNetCore.v1.zip"])
def test_list_source_files_expands_the_nested_zips_of_shapenet(tmp_path, compression, source):
    heights = {"03001627": {"a1": 2, "b2": 3}, "04379243": {"c3": 4, "a1": 2}}
    members = {"__MACOSX/ShapeNetCore.v1/03001627.zip": "resource fork"}
    for synset, models in heights.items():
        files = {
            f"{synset}/{name}/model.obj": trimesh.creation.box((1, height, 1)).export(file_type="obj")
            for name, height in models.items()
        }
        members[f"ShapeNetCore.v1/{synset}.zip"] = create_zip(files, zipfile.ZIP_DEFLATED)
    (tmp_path / "ShapeNetCore.v1.zip").write_bytes(create_zip(members, compression))
    *entries, repeated = list_meshes(tmp_path / source)
    assert [(entry.id, entry.category, entry.load().extents[1]) for entry in entries] == [
        ("a1", "chair", 2),
        ("b2", "chair", 3),
        ("c3", "table", 4),
    ]
    assert repeated.skip_reason == 'the same model as "ShapeNetCore.v1/03001627/a1/model.obj"'


@pytest.mark.parametrize(("uri", "file_name"), [("a%20b.bin", "a b.bin"), ("a%2520b.bin", "a%20b.bin")])
def test_read_mesh_decodes_the_buffer_uri_of_a_zipped_gltf_file_once(tmp_path, uri, file_name):
    files = trimesh.exchange.gltf.export_gltf(trimesh.Scene(trimesh.creation.box((1, 2, 3))), merge_buffers=True)
    document = files.pop("model.gltf")
    [(buffer_name, buffer)] = files.items()
    members = {"box.gltf": document.replace(buffer_name.encode(), uri.encode()), file_name: buffer}
    (tmp_path / "meshes.zip").write_bytes(create_zip(members))
    assert list_meshes(tmp_path / "meshes.zip")[0].load().volume == pytest.approx(6)
