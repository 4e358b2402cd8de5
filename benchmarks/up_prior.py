"""Train the up prior of `datasets/orientation` on CC0 objects and the built-in catalogue, and replace its weights.

python -m benchmarks.up_prior CC0_DIRECTORY

CC0_DIRECTORY is a checkout of github.com/Papyszoo/CC0-Public-Domain-Models at
f17d9626c21cd0f1ea420d93aff8760ba6484aee. Afterwards, set WEIGHTS_DIGEST to the digest that this prints.
"""

import re
from collections.abc import Iterator
from pathlib import Path

import numpy as np
import torch
import typer
from safetensors.torch import save_file
from torch import Tensor, nn
from trimesh import Trimesh

from shapewright.datasets.furniture.catalogue import generate_furniture
from shapewright.datasets.ingestion import fit_to_grid
from shapewright.datasets.orientation.surface_samples import sample_mesh
from shapewright.datasets.orientation.up_features import compute_up_features
from shapewright.datasets.orientation.up_prior import WEIGHTS_PATH
from shapewright.geometry.orientation import AXES
from shapewright.geometry.reading import read_mesh
from shapewright.runtime.cache import compute_digest

# None of the packs of benchmarks/orientation.py, and none that consist of tiles, tracks or terrain.
TRAINING_PACKS = re.compile(
    r"the-base-mesh|polyhaven-(decorative|food|industrial|urban|workshop)-.*"
    r"|kaykit-(character|city|dungeon|halloween|medieval|prototype|restaurant|space)-.*"
    r"|kenney-(building|castle|city-kit-(commercial|industrial|suburban)|factory|fantasy|holiday|nature|pirate"
    r"|mini-(arcade|arena|dungeon|forest|market|skate)|platformer|prototype|racing|retro|space-station|survival"
    r"|tower|toy-car).*"
)
MAX_KIT_SIZE = 150  # game kits repeat similar pieces, so they are thinned and count less
KIT_WEIGHT = 0.5
CATALOGUE_SHAPE_COUNT = 520
WIDTH, STEP_COUNT, BATCH_SIZE, LEARNING_RATE = 256, 3000, 64, 3e-3
DROPOUT, FEATURE_NOISE = 0.25, 0.4


def read_training_meshes(cc0_directory: Path) -> Iterator[tuple[Trimesh, float]]:
    """Yield each upright mesh and its sampling weight."""
    for pack in sorted((cc0_directory / "packs").iterdir()):
        if TRAINING_PACKS.fullmatch(pack.name):
            paths, is_kit = sorted(pack.glob("models/*/*.glb")), pack.name.startswith(("kaykit", "kenney"))
            count = min(len(paths), MAX_KIT_SIZE) if is_kit else len(paths)
            for index in np.linspace(0, len(paths) - 1, count).astype(int):
                yield read_mesh(paths[index]), KIT_WEIGHT if is_kit else 1.0
    for mesh in generate_furniture(CATALOGUE_SHAPE_COUNT, seed=0, everyday=True):
        yield Trimesh(mesh.vertices, mesh.faces, process=False), 1.0


def train_layers(features: Tensor, weights: Tensor) -> nn.ModuleList:
    """Fit linear layers, with ReLUs between them, that select +Y from standardized `features` (n, 6, 2, features)."""
    torch.manual_seed(0)
    layers = nn.ModuleList(
        [nn.Linear(features.shape[-1], WIDTH), nn.Linear(WIDTH, WIDTH // 2), nn.Linear(WIDTH // 2, 1)]
    )
    dropout, relu = nn.Dropout(DROPOUT), nn.ReLU()
    network = nn.Sequential(dropout, layers[0], relu, dropout, layers[1], relu, layers[2], nn.Flatten())
    optimizer = torch.optim.AdamW(network.parameters(), weight_decay=0.15, fused=True)
    schedule = torch.optim.lr_scheduler.OneCycleLR(optimizer, LEARNING_RATE, total_steps=STEP_COUNT)
    targets = torch.full((BATCH_SIZE,), list(AXES).index("+y"))
    for _ in range(STEP_COUNT):
        batch = features[torch.multinomial(weights, BATCH_SIZE, replacement=True), :, torch.randint(2, (BATCH_SIZE,))]
        logits = network(batch + FEATURE_NOISE * torch.randn_like(batch[:, :1]))
        optimizer.zero_grad()
        nn.functional.cross_entropy(logits, targets, label_smoothing=0.02).backward()
        optimizer.step()
        schedule.step()
    return layers


def main(cc0_directory: Path) -> None:
    examples = [
        (compute_up_features(sample_mesh(*fit_to_grid(mesh, np.eye(3))[1:])), weight)
        for mesh, weight in read_training_meshes(cc0_directory)
    ]
    features, weights = (torch.tensor(np.array(column, np.float32)) for column in zip(*examples, strict=True))
    mean, deviation = features.mean(dim=(0, 1, 2)).half(), (features.std(dim=(0, 1, 2)) + 1e-3).half()
    layers = train_layers((features - mean) / deviation, weights)
    save_file({"mean": mean, "deviation": deviation, **layers.half().state_dict()}, WEIGHTS_PATH)
    print(f'Trained on {len(examples)} shapes. WEIGHTS_DIGEST = "{compute_digest(WEIGHTS_PATH)}"')


if __name__ == "__main__":
    typer.run(main)
