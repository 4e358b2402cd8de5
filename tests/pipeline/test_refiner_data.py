"""The refiner's stages on point clouds, which have no normals to train on or to score against."""

import json
import shutil
from contextlib import chdir

import pytest
import trimesh

from shapewright.config.model import STARTER_DIRECTORY
from shapewright.config.params import Params
from shapewright.datasets.ingestion import ingest_meshes
from shapewright.datasets.shapes import ShapeStore
from shapewright.datasets.sources import MeshEntry
from shapewright.geometry.clouds import sample_surface
from shapewright.pipeline import paths
from shapewright.runtime.progress import NULL_MONITOR
from stages import evaluate_surfaces, starts, train_refiner
from tests.projects import ROOT


@pytest.mark.parametrize("pretrained", [True, False])
def test_point_clouds_keep_the_initial_refiner_and_have_no_surface_scores(tmp_path, pretrained):
    params = Params.model_validate(
        {"refiner": {"pretrained": pretrained}, "superres": {"resolutions": [128]}, "voxel": {"runs": {}}}
    )
    with chdir(tmp_path):
        shutil.copy(ROOT / "dvc.yaml", tmp_path)
        shutil.copytree(STARTER_DIRECTORY, paths.MODEL)
        for name, path in (
            ("autoencoder", paths.AUTOENCODER),
            ("superres-128", paths.CASCADE / "superres-128/network"),
        ):
            path.parent.mkdir(parents=True)
            for source in STARTER_DIRECTORY.glob(f"{name}.*"):
                shutil.copy(source, path.with_suffix(source.suffix))
        clouds = [sample_surface(trimesh.creation.box((1, 1, depth)), 4000, 0) for depth in (1, 2)]
        entries = [MeshEntry(str(index), "", cloud.copy) for index, cloud in enumerate(clouds)]
        paths.MESH_ARCHIVE.parent.mkdir()
        shapes, _ = ingest_meshes(entries, paths.MESH_ARCHIVE, NULL_MONITOR)
        table = shapes[["id", "mesh"]].assign(split=["train", "val"], category="")
        ShapeStore.create(paths.GRIDS, params.voxelize, {64: 2}).write_table(table)

        starts.run(params)
        train_refiner.run(params, NULL_MONITOR)
        evaluate_surfaces.run(params, NULL_MONITOR)
        weights = [path.read_bytes() for path in paths.REFINER.parent.glob("*.safetensors")]
        assert weights == [(STARTER_DIRECTORY / "refiner.safetensors").read_bytes()] * pretrained
        assert json.loads(paths.SURFACE_RESULTS.read_bytes()) == {}
