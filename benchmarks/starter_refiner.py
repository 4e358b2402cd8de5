"""Train the starter's surface refiner on CC0 meshes and the built-in dataset, through the starter's own networks.

python -m benchmarks.starter_refiner PACKS CACHE [--output src/shapewright/starter]

PACKS is the directory `packs` of the collection that docs/starter.md names. CACHE keeps the examples and the
checkpoint, so an interrupted run resumes.
"""

import json
import zlib
from collections.abc import Iterator
from itertools import cycle, islice
from pathlib import Path

import numpy as np
import typer
from safetensors.torch import load_file, save_file
from scipy.spatial.transform import Rotation
from trimesh import Trimesh

from shapewright.config.presets import load_preset
from shapewright.datasets.furniture.catalogue import generate_furniture
from shapewright.generation.model import STARTER_DIRECTORY, load_model
from shapewright.generation.sampling import iterate_batches
from shapewright.geometry.grid import Frame
from shapewright.geometry.reading import read_mesh
from shapewright.networks.weights import save_network
from shapewright.training.objectives.refiner import RefinerObjective
from shapewright.training.surface_examples import ExampleGenerator, SurfaceExamples
from shapewright.training.trainer import train_network

PARAMS = load_preset(Path(__file__).parents[1] / "presets/starter.yaml")
PACK_NAMES = (
    "the-base-mesh",
    "polyhaven-furniture",
    "polyhaven-industrial-containers",
    "kenney-furniture-kit",
    "kaykit-restaurant-bits",
)
CATALOGUE_SEEDS = {"train": 100, "val": 101}
VAL_PERIOD, VAL_SHAPE_COUNT = 6, 50
SHARD_SHAPE_COUNT = 100
MAX_LOG_STRETCH = 0.2
ROTATION_PROBABILITY, MAX_ROTATION = 0.08, 0.8  # radians


def list_mesh_paths(packs: Path, split: str) -> tuple[list[Path], list[Path]]:
    """Return the furniture and the other objects of `split`. Numbered variants of a name share a split."""
    items = json.loads((packs / "the-base-mesh/store-manifest.json").read_bytes())["items"]
    furniture_names = {Path(item["files"][0]["path"]).name for item in items if "Furniture" in item["metadataJson"]}
    furniture: list[Path] = []
    others: list[Path] = []
    for pack in PACK_NAMES:
        for path in sorted((packs / pack).glob("models/*/*.glb")):
            if (zlib.crc32(path.stem.rstrip("0123456789_").encode()) % VAL_PERIOD == 0) == (split == "val"):
                (furniture if "furniture" in pack or path.name in furniture_names else others).append(path)
    return furniture, others


def generate_meshes(packs: Path, split: str, count: int) -> Iterator[Trimesh]:
    """Yield randomly stretched meshes: of every five, one procedural, two pieces of furniture and two other objects."""
    rng = np.random.default_rng(0)
    furniture, others = (cycle(rng.permutation(np.array(paths))) for paths in list_mesh_paths(packs, split))
    catalogue = generate_furniture(count, CATALOGUE_SEEDS[split], everyday=True)
    for source in islice(cycle([catalogue, furniture, furniture, others, others]), count):
        mesh = read_mesh(item) if isinstance(item := next(source), Path) else item
        vertices = mesh.vertices * np.exp(rng.uniform(-MAX_LOG_STRETCH, MAX_LOG_STRETCH, 3))
        if rng.random() < ROTATION_PROBABILITY:
            rotation = Rotation.from_euler(rng.choice(list("xyz")), rng.uniform(-MAX_ROTATION, MAX_ROTATION))
            vertices = vertices @ rotation.as_matrix()
        yield Trimesh(Frame.fit(vertices).to_grid(vertices), mesh.faces, process=False)


def load_examples(generator: ExampleGenerator, packs: Path, cache: Path, split: str, count: int) -> SurfaceExamples:
    shards = []
    for index, meshes in enumerate(iterate_batches(generate_meshes(packs, split, count), SHARD_SHAPE_COUNT)):
        if not (path := cache / f"{split}-{index}.safetensors").exists():
            save_file(SurfaceExamples.concatenate(generator.generate_examples(meshes, index))._asdict(), path)
            print(f"Wrote {path}.", flush=True)
        shards.append(SurfaceExamples(**load_file(path)))
    return SurfaceExamples.concatenate(shards)


def main(packs: Path, cache: Path, output: Path = STARTER_DIRECTORY) -> None:
    model, settings = load_model("starter"), PARAMS.refiner
    assert model.text
    autoencoder, device = model.text.autoencoder, model.upsampler.device
    generator = ExampleGenerator(
        model.grid, autoencoder, model.upsampler.networks, PARAMS.superres, settings.cascade_share, device
    )
    cache.mkdir(parents=True, exist_ok=True)
    val = load_examples(generator, packs, cache, "val", VAL_SHAPE_COUNT)
    train = load_examples(generator, packs, cache, "train", settings.shapes)
    objective = RefinerObjective(train, val, settings, device)
    network, curve = train_network(objective, settings.training, cache / "checkpoint.safetensors", "Training")
    print(*curve, sep="\n")
    save_network(output / "refiner", network, half=True)


if __name__ == "__main__":
    typer.run(main)
