"""Train, sample and score the UinU-Net variants of Diffusion-SDF's Tables 2 and 3."""

from collections.abc import Mapping
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

from shapewright.config.evaluation import SampleSettings
from shapewright.config.training import TextTraining
from shapewright.datasets.feature_stores import Embeddings, Latents
from shapewright.datasets.shapes import ShapeStore
from shapewright.evaluation.results import extract_values, serialize_scores
from shapewright.evaluation.stored_samples import StoredSamples, score_stored_validity
from shapewright.evaluation.text import TextScorer
from shapewright.evaluation.text_metrics import ShapeEvaluator
from shapewright.evaluation.text_samples import describe_generator, write_text_samples
from shapewright.generation.text import TextGenerator
from shapewright.networks.uinu import UinUNet
from shapewright.runtime.progress import TrainingMonitor
from shapewright.training.objectives.text import TextObjective
from shapewright.training.trainer import train_network

ABLATIONS = {  # the flag of `text.network` that each variant disables
    "full": None,
    "plain_unet": "inner_network",
    "no_concat": "inner_concat",
    "no_attention": "inner_attention",
}


def create_ablation_variants(settings: TextTraining, step_count: int) -> dict[str, TextTraining]:
    """Return the training settings of each of `ABLATIONS`, all with `step_count` steps."""
    training = settings.training.model_copy(update={"steps": step_count})
    variants = {}
    for name, disabled_flag in ABLATIONS.items():
        flags = {flag: flag != disabled_flag for flag in ABLATIONS.values() if flag}
        network = settings.network.model_copy(update=flags)
        variants[name] = settings.model_copy(update={"network": network, "training": training})
    return variants


@dataclass(frozen=True)
class AblationStudy:
    """The variants share everything in `generator` except its denoiser, and are scored on equal prompts and noise."""

    generator: TextGenerator
    store: ShapeStore
    embeddings: Embeddings
    variants: Mapping[str, TextTraining]
    sample_settings: SampleSettings
    monitor: TrainingMonitor

    def train_variants(self, latents: Latents, checkpoint_paths: Mapping[str, Path]) -> dict[str, UinUNet]:
        device, decode = self.generator.device, self.generator.autoencoder.decode
        networks = {}
        for name, settings in self.variants.items():
            objective = TextObjective(self.store, latents, self.embeddings, settings, device, decode)
            label = f"Training {name}"
            networks[name], _ = train_network(objective, settings.training, checkpoint_paths[name], label, self.monitor)
        return networks

    def write_samples(self, sample_directory: Path, networks: Mapping[str, UinUNet]) -> None:
        for name, network in networks.items():
            generator = replace(self.generator, denoiser=network.to(self.generator.device))
            path = sample_directory / f"{name}.zarr"
            write_text_samples(path, generator, self.store, self.embeddings, self.sample_settings, [], self.monitor)

    def score_samples(self, sample_directory: Path, evaluator: ShapeEvaluator) -> tuple[dict[str, Any], dict[str, Any]]:
        """Return the metric values of each variant, and the full record with intervals and protocol."""
        metrics, records = {}, {}
        for name in self.variants:
            samples = StoredSamples(ShapeStore.open(sample_directory / f"{name}.zarr"), self.store)
            scorer, resolution = TextScorer(samples, evaluator), evaluator.surface_reader.resolution
            scores = scorer.score_samples() | score_stored_validity(
                samples.sample_store, resolution, samples.pooled_samples, f"Components of {name}", self.monitor
            )
            metrics[name], records[name] = extract_values(scores), serialize_scores(scores)
        protocol = scorer.describe_protocol(self.sample_settings) | describe_generator(self.generator)
        return metrics, {"steps": self.variants["full"].training.steps, "scores": records, "protocol": protocol}
