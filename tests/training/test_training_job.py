"""`pipeline.training`, `pipeline.calibration` and warm starts, on real objectives."""

import shutil
from pathlib import Path

import pandas as pd
import pytest
import torch

from shapewright.errors import ShapewrightError
from shapewright.networks.autoencoder import Autoencoder
from shapewright.networks.weights import load_initial_weights, load_network, save_network
from shapewright.pipeline import paths
from shapewright.pipeline.trained_models import TrainedModel
from shapewright.pipeline.training import TrainingJob, check_latent_space, run_training_job, warn_if_iou_is_low
from shapewright.runtime.cache import compute_digest
from shapewright.runtime.progress import NULL_MONITOR
from stages import starts
from tests.networks.factories import GRID_NETWORK
from tests.training.cases import CPU, SMOKE_PARAMS, flatten_weights

UNET_SETTINGS = SMOKE_PARAMS.voxel.model_copy(update={"network": GRID_NETWORK})
AUTOENCODER_JOB = TrainingJob("autoencoder", "", paths.AUTOENCODER, paths.CURVES)


@pytest.fixture
def project_directory(tmp_path, monkeypatch):
    """An empty working directory. It has no dvc.yaml, so checkpoints are named for their stage alone."""
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr("shapewright.pipeline.resume.compute_resume_key", lambda stage, item="": f"{stage}@{item}.key")
    return tmp_path


@pytest.mark.usefixtures("project_directory")
def test_run_training_job_saves_the_best_weights_on_divergence_and_starts_from_them(calibration):
    objective = calibration.create_objective("autoencoder", "", SMOKE_PARAMS.autoencoder)
    val_losses = iter([1, float("nan"), 3, 2])
    objective.compute_validation_metrics = lambda _: {"val_loss": next(val_losses)}
    settings = SMOKE_PARAMS.autoencoder.training.model_copy(update={"steps": 2})
    with pytest.raises(ShapewrightError, match=r"diverged at step 2(.|\n)*init_from: \{autoencoder: ") as error_info:
        run_training_job(AUTOENCODER_JOB, objective, settings, NULL_MONITOR)
    recovery_directory = Path(str(error_info.value).split()[-1].rstrip("}."))

    starts.run(SMOKE_PARAMS.model_copy(update={"init_from": {"autoencoder": recovery_directory}}))
    shutil.rmtree(paths.CHECKPOINTS)
    settings = settings.model_copy(update={"learning_rate": 1e-6, "seed": 1})
    run_training_job(AUTOENCODER_JOB, objective, settings, NULL_MONITOR)
    recovered, trained = (
        flatten_weights(load_network(Autoencoder, path, CPU))
        for path in (recovery_directory / "autoencoder", paths.AUTOENCODER)
    )
    assert 0 < (trained - recovered).abs().max() < 1e-4
    assert pd.read_csv(paths.CURVES / "autoencoder.csv")["val_loss"].tolist() == [3, 2]


def test_load_initial_weights_preserves_the_embedding_of_each_known_category(calibration, tmp_path):
    objective = calibration.create_objective("voxel", "all", UNET_SETTINGS)
    objective.clusters = None
    objective.category_sizes = {"chair": 9, "table": 5}
    save_network(tmp_path / "voxel-all", source := objective.build_network())
    objective.category_sizes = {"vase": 20, "table": 8, "chair": 2}
    load_initial_weights(tmp_path / "voxel-all", network := objective.build_network())
    assert torch.equal(network.embedding.category[0].weight[[2, 1]], source.embedding.category[0].weight)
    assert torch.equal(flatten_weights(network.unet), flatten_weights(source.unet))
    objective.settings = UNET_SETTINGS.model_copy(update={"truncation": 1.5})
    with pytest.raises(ShapewrightError, match=r'"voxel-all".*truncation is 2\.0 there and 1\.5 here'):
        load_initial_weights(tmp_path / "voxel-all", objective.build_network())


def test_load_initial_weights_preserves_the_centroids_of_the_current_data(calibration, tmp_path):
    objective = calibration.create_objective("voxel", "all", UNET_SETTINGS)
    source = objective.build_network()
    source.sketches += 1
    save_network(tmp_path / "voxel-all", source)
    load_initial_weights(tmp_path / "voxel-all", network := objective.build_network())
    assert torch.equal(flatten_weights(network), flatten_weights(source))
    assert torch.equal(network.sketches, torch.from_numpy(objective.clusters.centroids).float())


def write_file(path, text):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text(text, encoding="utf-8")


@pytest.mark.usefixtures("project_directory")
def test_check_latent_space_accepts_only_the_source_autoencoder_or_its_fine_tuning():
    trained_path = paths.AUTOENCODER.with_suffix(".safetensors")
    write_file(trained_path, "source weights")
    write_file(paths.LATENT_SPACE_DIGEST, compute_digest(trained_path))
    check_latent_space()
    write_file(trained_path, "other weights")
    with pytest.raises(ShapewrightError, match=r"another autoencoder\. Set init_from\.autoencoder"):
        check_latent_space()
    write_file(paths.INITIAL_WEIGHTS / "autoencoder/autoencoder.safetensors", "source weights")
    check_latent_space()


@pytest.mark.parametrize(("is_last_selected", "expects_warning"), [(0, True), (1, False)])
def test_warn_if_iou_is_low_uses_the_selected_weights(capsys, is_last_selected, expects_warning):
    warn_if_iou_is_low([{"val_iou": 0.5, "kept": 1}, {"val_iou": 0.95, "kept": is_last_selected}])
    assert ("validation IoU is 0.50" in capsys.readouterr().out) == expects_warning


def test_calibration_run_measures_the_size_of_grids_and_weights(calibration):
    voxelization = calibration.measure_voxelization()
    assert 0 < voxelization["bytes"] < 32**3 + 64**3
    assert 0 < voxelization["fine_bytes"] < 128**3
    step = calibration.measure_training_step(TrainedModel("classifier"))
    network = calibration.create_objective("classifier", "", SMOKE_PARAMS.classifier).build_network()
    assert step["bytes"] == 4 * len(flatten_weights(network))
