"""The one list of trained models, which the data size check, the calibration run and the cost estimate all read.

To add a trained stage, add an entry to `MODEL_KINDS`. The objectives are imported inside their factories, so that a
forecast whose timings are cached does not import torch.
"""

from __future__ import annotations

from collections.abc import Callable, Iterable
from typing import TYPE_CHECKING, Any, NamedTuple

from shapewright.config.training import VoxelModelSettings
from shapewright.pipeline.definition import is_enabled

if TYPE_CHECKING:
    from shapewright.config.params import Params
    from shapewright.pipeline.calibration import CalibrationRun
    from shapewright.training.objective import Objective

ALL_CATEGORIES = VoxelModelSettings(categories=(), by_category=True)


class ModelKind(NamedTuple):
    """The models of one `train_<kind>` stage. Their params section `<kind>` has a `training` section."""

    list_items: Callable[[Params], Iterable[str]]  # one per enabled model: its `foreach` entry, or "" if there is none
    create_objective: Callable[[CalibrationRun, Any, str], Objective[Any]]  # from (calibration run, section, item)
    is_evaluated: bool = True  # whether the categories that it trains on must also have shapes in `sample.split`


def create_autoencoder_objective(calibration: CalibrationRun, settings: Any, item: str) -> Objective[Any]:
    from shapewright.training.objectives.autoencoder import AutoencoderObjective

    return AutoencoderObjective(calibration.store, settings, calibration.device)


def create_text_objective(calibration: CalibrationRun, settings: Any, item: str) -> Objective[Any]:
    from shapewright.training.objectives.text import TextObjective

    latents, embeddings = calibration.create_text_features()
    return TextObjective(calibration.store, latents, embeddings, settings, calibration.device, lambda latent: latent)


def create_classifier_objective(calibration: CalibrationRun, settings: Any, item: str) -> Objective[Any]:
    from shapewright.training.objectives.classifier import ClassifierObjective

    return ClassifierObjective(calibration.store, settings, calibration.device)


def create_voxel_objective(calibration: CalibrationRun, settings: Any, item: str) -> Objective[Any]:
    from shapewright.training.objectives.mixer import MixerObjective
    from shapewright.training.objectives.voxel import VoxelObjective

    objective_class = MixerObjective if settings.network.has_descriptor else VoxelObjective
    return objective_class(calibration.store, settings, ALL_CATEGORIES, calibration.device)


def create_prior_objective(calibration: CalibrationRun, settings: Any, item: str) -> Objective[Any]:
    import torch

    from shapewright.training.objectives.prior import PriorObjective

    torch.manual_seed(0)  # the decoder's basis is randomized, and must be the same in every process
    decoder = create_voxel_objective(calibration, calibration.params.voxel, item).build_network().to(calibration.device)
    embeddings = calibration.create_text_features()[1] if calibration.params.text.enabled else None
    return PriorObjective(calibration.store, decoder, embeddings, settings, ALL_CATEGORIES, calibration.device)


def create_superres_objective(calibration: CalibrationRun, settings: Any, item: str) -> Objective[Any]:
    from shapewright.training.objectives.superres import SuperresObjective

    return SuperresObjective(calibration.store, settings, int(item), calibration.device)


def create_completion_objective(calibration: CalibrationRun, settings: Any, item: Any) -> Objective[Any]:
    from shapewright.training.objectives.completion import CompletionObjective

    return CompletionObjective(calibration.store, settings, item, calibration.device)


def create_placer_objective(calibration: CalibrationRun, settings: Any, item: str) -> Objective[Any]:
    from shapewright.training.objectives.placer import PlacerObjective

    return PlacerObjective(calibration.store, settings, calibration.device)


def create_refiner_objective(calibration: CalibrationRun, settings: Any, item: str) -> Objective[Any]:
    from shapewright.training.objectives.refiner import RefinerObjective
    from shapewright.training.surface_examples import SurfaceExamples

    examples = SurfaceExamples.create_random(settings.training.batch)
    return RefinerObjective(examples, examples, settings, calibration.device)


def list_text_items(params: Params) -> list[str]:
    return [""] if params.text.enabled else []


def list_latent_items(params: Params) -> list[str]:
    return list_text_items(params) if params.text.latent else []


def list_prior_items(params: Params) -> list[str]:
    return list(params.voxel.runs) if params.voxel.network.has_descriptor else []


def list_placer_items(params: Params) -> list[str]:
    return [""] if params.completion.modes else list_latent_items(params)


def list_refiner_items(params: Params) -> list[str]:
    return [""] if is_enabled("train_refiner", params) else []


MODEL_KINDS = {
    "autoencoder": ModelKind(list_latent_items, create_autoencoder_objective),
    "text": ModelKind(list_latent_items, create_text_objective),
    "classifier": ModelKind(list_text_items, create_classifier_objective, is_evaluated=False),
    "voxel": ModelKind(lambda params: params.voxel.runs, create_voxel_objective),
    "prior": ModelKind(list_prior_items, create_prior_objective),
    "superres": ModelKind(lambda params: map(str, params.superres.resolutions), create_superres_objective),
    "completion": ModelKind(lambda params: params.completion.modes, create_completion_objective),
    "placer": ModelKind(list_placer_items, create_placer_objective, is_evaluated=False),
    "refiner": ModelKind(list_refiner_items, create_refiner_objective, is_evaluated=False),
}


class TrainedModel(NamedTuple):
    kind: str
    item: str = ""

    def get_settings(self, params: Params) -> Any:
        """Return this model's params section."""
        return getattr(params, self.kind)

    def get_category_filter(self, params: Params) -> tuple[str, tuple[str, ...]]:
        """Return the params key and the value of the categories that this model trains on."""
        if self.kind in ("voxel", "prior"):
            return f"voxel.runs.{self.item}.categories", params.voxel.runs[self.item].categories
        return f"{self.kind}.training.categories", self.get_settings(params).training.categories


def list_trained_models(params: Params) -> list[TrainedModel]:
    """Return the models that `params` enables."""
    return [TrainedModel(name, item) for name, kind in MODEL_KINDS.items() for item in kind.list_items(params)]
