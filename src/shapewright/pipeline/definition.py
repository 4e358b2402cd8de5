"""The stages of dvc.yaml: their outputs, and which of them the params disable."""

from __future__ import annotations

import re
from collections.abc import Iterator
from functools import cache
from operator import attrgetter
from pathlib import Path
from typing import TYPE_CHECKING, Any

from ruamel.yaml import YAML

from shapewright.pipeline import paths

if TYPE_CHECKING:
    from shapewright.config.params import Params

CHECK_STAGE = "check_params"
PLACEHOLDER_CONTENTS = {".json": "{}\n", ".csv": "step,loss,val_loss\n"}
LATENT_FLAGS = ["text.enabled", "text.latent"]
REFINER_FLAGS = ["refiner.enabled", "voxelize.inset_distance"]
# A stage is enabled if all params of any one group are true or non-empty. Unlisted stages are always enabled.
ENABLE_FLAGS = {
    **{name: [["text.enabled"]] for name in ("embed_captions", "sample", "train_classifier", "evaluate")},
    **{name: [LATENT_FLAGS] for name in ("train_autoencoder", "cache_latents", "train_text")},
    "train_prior": [["voxel.network.has_descriptor"]],
    "train_refiner": [[*REFINER_FLAGS, *LATENT_FLAGS], [*REFINER_FLAGS, "superres.resolutions"]],
    "ablate": [[*LATENT_FLAGS, "ablate.enabled"]],
    "sample_cascade": [["voxel.runs"]],
    "evaluate_cascade": [["voxel.runs"], ["superres.resolutions"]],
    **{name: [LATENT_FLAGS, ["completion.modes"]] for name in ("train_placer", "evaluate_completion")},
}


@cache
def parse_stages(source: bytes) -> dict[str, dict[str, Any]]:
    return {name: stage | stage.get("do", {}) for name, stage in YAML(typ="safe").load(source)["stages"].items()}


def read_stages() -> dict[str, dict[str, Any]]:
    """Return each stage's definition by name. The `do` block of a `foreach` stage is merged into it."""
    return parse_stages(paths.PIPELINE.read_bytes())


def substitute_item(template: str, item: str) -> str:
    return re.sub(r"\$\{(key|item)\}", lambda _: item, template)


def list_outputs(stage_name: str, item: str = "") -> list[Path]:
    """Return the outputs that DVC deletes before it runs the stage. `item` is the entry of a `foreach`."""
    outputs = []
    for entry in (entry for kind in ("outs", "metrics") for entry in read_stages()[stage_name].get(kind, [])):
        [(template, options)] = [(entry, {})] if isinstance(entry, str) else entry.items()
        if not options.get("persist"):
            outputs.append(Path(substitute_item(template, item)))
    return outputs


def list_all_outputs(params: Params) -> Iterator[Path]:
    """A user's own `foreach` stage whose entries come from outside params.yaml is omitted."""
    for name, stage in read_stages().items():
        items = stage.get("foreach", [""])
        if isinstance(items, str):
            key = items.strip("${}")
            items = attrgetter(key)(params) if hasattr(params, key.partition(".")[0]) else []
        for item in items:
            yield from list_outputs(name, str(item))


def is_enabled(stage_name: str, params: Params) -> bool:
    return any(all(attrgetter(key)(params) for key in group) for group in ENABLE_FLAGS.get(stage_name, [[]]))


def write_placeholder_outputs(stage_name: str, reason: str, item: str = "") -> None:
    """Write the outputs of a stage with nothing to do: empty tables, and directories with a file named `reason`."""
    for output in list_outputs(stage_name, item):
        file = output if output.suffix in PLACEHOLDER_CONTENTS else output / reason
        file.parent.mkdir(parents=True, exist_ok=True)
        file.write_text(PLACEHOLDER_CONTENTS.get(output.suffix, ""), encoding="utf-8")
