"""Save, load and warm-start a network: NAME.safetensors has the weights, and NAME.json the constructor's `spec`."""

import json
from pathlib import Path
from typing import TypeVar, get_type_hints

import torch
from pydantic import ValidationError
from safetensors import SafetensorError
from safetensors.torch import load_file, save
from torch import nn

from shapewright.config.base import Settings, check_settings_match
from shapewright.errors import ShapewrightError

NetworkT = TypeVar("NetworkT", bound=nn.Module)

CATEGORY_EMBEDDING_KEY = "embedding.category.0.weight"  # one row per category
CLUSTER_DESCRIPTORS_KEY = "sketches"  # recomputed for each dataset
DATA_DEPENDENT_FIELDS = {"categories": None, "clusters": None}  # of a spec; a warm start does not compare them


def get_spec(network: nn.Module) -> Settings:
    """Return the single argument of the constructor of `network`, which every saved network stores as `spec`."""
    assert isinstance(network.spec, Settings)
    return network.spec


def save_network(path: Path, network: nn.Module, half: bool = False) -> None:
    """Write `path` with the suffixes .safetensors and .json. `half` stores the weights in float16."""
    path.parent.mkdir(parents=True, exist_ok=True)
    weights = {
        name: (tensor.half() if half else tensor).cpu().contiguous() for name, tensor in network.state_dict().items()
    }
    path.with_suffix(".safetensors").write_bytes(save(weights))
    path.with_suffix(".json").write_text(get_spec(network).model_dump_json(indent=2) + "\n", encoding="utf-8")


def load_network(network_class: type[NetworkT], path: Path, device: torch.device) -> NetworkT:
    """Load what `save_network` wrote to `path`, in evaluation mode and with gradients disabled."""
    spec_class = get_type_hints(network_class.__init__)["spec"]
    try:
        network = network_class(spec_class.model_validate_json(path.with_suffix(".json").read_bytes()))
        network.load_state_dict(load_file(path.with_suffix(".safetensors")))
    except (OSError, ValidationError, SafetensorError, RuntimeError) as error:
        raise ShapewrightError(
            f"{path}: the network's .json or .safetensors file is missing or corrupt ({error}). "
            "Restore both files, or train the network again."
        ) from error
    return network.to(device).eval().requires_grad_(False)


def load_initial_weights(path: Path, network: nn.Module) -> None:
    """Copy the weights at `path` into `network`, whose spec may differ only in its categories and clusters.

    A category that both networks have keeps its embedding. Any other tensor whose shape differs stays as initialized.
    """
    description, spec = f'init_from: the network "{path.name}"', get_spec(network).model_dump(mode="json")
    if backbone := spec.get("network", {}).get("backbone"):  # another backbone's spec does not load as this one's
        stored_backbone = json.loads(path.with_suffix(".json").read_bytes()).get("network", {}).get("backbone")
        check_settings_match(description, {"network.backbone": stored_backbone}, {"network.backbone": backbone})
    source = load_network(type(network), path, torch.device("cpu"))
    source_spec = get_spec(source).model_dump(mode="json")
    check_settings_match(description, source_spec | DATA_DEPENDENT_FIELDS, spec | DATA_DEPENDENT_FIELDS)
    source_weights = source.state_dict()
    for name, tensor in network.state_dict().items():
        if name not in source_weights or name == CLUSTER_DESCRIPTORS_KEY:
            continue
        if name == CATEGORY_EMBEDDING_KEY:
            source_rows = dict(zip(source_spec["categories"], source_weights[name], strict=True))
            for row, category in zip(tensor, spec["categories"], strict=True):
                row.copy_(source_rows.get(category, row))
        elif source_weights[name].shape == tensor.shape:
            tensor.copy_(source_weights[name])
