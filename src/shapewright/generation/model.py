"""The exported model: its public methods, and how its directory is found, loaded and saved."""

import math
import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from functools import partial
from os import PathLike
from pathlib import Path
from typing import TYPE_CHECKING, Any

from torch import nn

from shapewright.config.model import (
    METADATA_FILE_NAME,
    STARTER_DIRECTORY,
    EditingSettings,
    ModelMetadata,
    read_model_metadata,
)
from shapewright.config.networks import AUTOENCODER_RESOLUTION, CompletionMode
from shapewright.errors import EmptyShapeError, ShapewrightError
from shapewright.generation.cascade import CompletionGenerator, Upsampler
from shapewright.generation.cascade_text import CascadeTextGenerator, PromptGenerator
from shapewright.generation.collection import SampleCollector, collect_edits
from shapewright.generation.prior import DescriptorGenerator
from shapewright.generation.refinement import SurfaceRefiner
from shapewright.generation.routing import GenerationPlan, GenerationRequest, select_plan
from shapewright.generation.sampling import (
    check_seed,
    check_shape_count,
    remove_small_components,
)
from shapewright.generation.text import TextGenerator, is_out_of_domain
from shapewright.generation.voxel import VoxelGenerator
from shapewright.geometry.grid import Tsdf
from shapewright.geometry.settings import GridSettings
from shapewright.networks.autoencoder import Autoencoder
from shapewright.networks.completer import Completer
from shapewright.networks.mixer import MixerDenoiser
from shapewright.networks.point_networks import PlacementNetwork
from shapewright.networks.prior import Prior
from shapewright.networks.refiner import Refiner
from shapewright.networks.superres import Superres
from shapewright.networks.uinu import UinUNet
from shapewright.networks.voxel import VoxelDenoiser
from shapewright.networks.weights import load_network, save_network
from shapewright.runtime.devices import select_device
from shapewright.runtime.progress import Progress, ignore_progress

if TYPE_CHECKING:
    from trimesh import Trimesh

    from shapewright.generation.editing import EditingPlan, EditingPlanner
    from shapewright.generation.inputs import ShapeSource
    from shapewright.geometry.orientation import Direction
    from shapewright.geometry.regions import Box

PROJECT_MODEL_DIRECTORY = Path("data/model")
REPOSITORY_PATTERN = re.compile(r"(?P<id>\w[\w.-]*/\w[\w.-]*)(@(?P<revision>[\w./-]+))?", re.ASCII)
MAX_LISTED_CATEGORY_COUNT = 20  # in the warning of `Model.note_on`


@dataclass(frozen=True)
class Model:
    grid: GridSettings
    text: TextGenerator | None  # the latent model
    voxel_generators: Mapping[str, VoxelGenerator]
    upsampler: Upsampler
    editing_settings: EditingSettings
    placer: PlacementNetwork | None
    completion_generators: Mapping[CompletionMode, CompletionGenerator]
    cascade_text: CascadeTextGenerator | None = None
    refiner: SurfaceRefiner | None = None

    @property
    def prompt_generator(self) -> PromptGenerator | None:
        """The generator that `generate` uses for a prompt."""
        return self.cascade_text or self.text

    def generate(
        self,
        prompt: str = "",
        n: int = 1,
        seed: int = 0,
        resolution: int = 64,
        *,
        category: str | None = None,
        run: str | None = None,
        steps: int | None = None,
        guidance: float | None = None,
        retry: bool = True,
        progress: Progress = ignore_progress,
    ) -> list[Tsdf]:
        """Return `n` shapes for `prompt` or `category`, or unconditional samples if neither is given.

        `run` names an entry of `voxel.runs`. `steps` and `guidance` override the model's sampler settings.
        Small components and enclosed cavities are removed. An empty sample is sampled again, and with `retry` so is
        one that is disconnected or barely connected.
        """
        plan = self.plan_generation(GenerationRequest(prompt.strip(), category, resolution, run, steps, guidance))
        check_shape_count(n, resolution)
        check_seed(seed)
        upsample_shapes = partial(self.upsampler.upsample_shapes, resolution=resolution)
        collector = SampleCollector(plan.sample_shapes, upsample_shapes, remove_small_components)
        shapes = collector.collect_shapes(n, seed, retry, progress)
        return list(map(self.attach_refiner, shapes))

    def complete(
        self,
        shape: "ShapeSource",
        prompt: str = "",
        n: int = 1,
        seed: int = 0,
        resolution: int = 64,
        *,
        keep: "Box | Sequence[Box] | None" = None,
        place: "Box" = "auto",
        up: "Direction | None" = None,
        front: "Direction | None" = None,
        straighten: bool = True,
        steps: int | None = None,
        guidance: float | None = None,
        retry: bool = True,
        progress: Progress = ignore_progress,
    ) -> list[Tsdf]:
        """Return `n` completions of a partial mesh or point cloud, in the coordinates of `shape`.

        `keep` is a half ("top", "bottom", "left", "right", "front", "back"), a box (x0, y0, z0, x1, y1, z1) or a list
        of those; by default the entire input is preserved. `place` is "auto", "whole" or the bounding box of the
        complete shape. `up` and `front` are axes such as "z" and "-y", or vectors. A tilted point cloud is aligned to
        the axes by its planar surfaces, unless `straighten` is False or `up` or `front` is oblique.
        """
        options = {"keep": keep, "place": place, "up": up, "front": front, "steps": steps, "guidance": guidance}
        plan = self.plan_editing(shape, prompt, resolution, straighten=straighten, **options)
        return self.execute_plan(plan, n, seed, progress, retry)

    def edit(
        self,
        shape: "ShapeSource",
        prompt: str,
        n: int = 1,
        seed: int = 0,
        resolution: int = 64,
        *,
        strength: float | None = None,
        keep: "Box | Sequence[Box] | None" = None,
        place: "Box" = "whole",
        up: "Direction | None" = None,
        front: "Direction | None" = None,
        steps: int | None = None,
        guidance: float | None = None,
        retry: bool = True,
        progress: Progress = ignore_progress,
    ) -> list[Tsdf]:
        """Return `n` variants of a mesh that match `prompt`.

        `strength`, in (0, 1], is the fraction of the noise schedule applied to the input. See `complete` for the rest.
        """
        strength = self.editing_settings.strength if strength is None else strength
        options = {"keep": keep, "place": place, "up": up, "front": front, "steps": steps, "guidance": guidance}
        plan = self.plan_editing(shape, prompt, resolution, strength=strength, **options)
        return self.execute_plan(plan, n, seed, progress, retry)

    def upsample(
        self,
        shape: "Tsdf | Trimesh | str | PathLike[str]",
        resolution: int = 128,
        seed: int = 0,
        *,
        start: int | None = None,
        tiled: bool | None = None,
    ) -> Tsdf:
        """Return `shape` at `resolution`, in the same coordinates. Small components are not removed.

        A mesh is first voxelized at resolution `start`, by default half of `resolution`.
        """
        start_resolution = shape.resolution if isinstance(shape, Tsdf) else start or resolution // 2
        if (start_resolution, resolution) not in ((32, 64), (32, 128), (64, 128)):
            raise ShapewrightError(
                f"Upsampling goes from 32³ or 64³ up to 64³ or 128³, not from {start_resolution}³ to {resolution}³."
            )
        if start not in (None, start_resolution):
            raise ShapewrightError(f"start={start} does not match the grid's resolution, {start_resolution}. Omit it.")
        check_seed(seed)
        self.upsampler.check_resolutions(start_resolution, resolution)
        if not isinstance(shape, Tsdf):
            from shapewright.geometry.voxelize import mesh_to_tsdf

            shape = mesh_to_tsdf(shape, start_resolution, self.grid)
        self._check_input_grid(shape, self.upsampler.networks[2 * start_resolution].spec.truncation)
        upsampled_shape = self.upsampler(shape, resolution, (seed,), tiled)
        if upsampled_shape.is_empty:
            raise EmptyShapeError("The upsampled shape is empty. Train superres for more steps.")
        return self.attach_refiner(upsampled_shape)

    def reconstruct(self, shape: "Tsdf | Trimesh | str | PathLike[str]", resolution: int = 128, seed: int = 0) -> Tsdf:
        """Return `shape` after the autoencoder and the output path of a sample, in the same coordinates.

        The result shows how much of a shape the model can represent. Small components are not removed.
        """
        from shapewright.geometry.voxelize import mesh_to_tsdf

        if self.text is None:
            raise ShapewrightError(
                "This model has no autoencoder. Set text.enabled and text.latent to true in params.yaml, "
                "and run `dvc repro`."
            )
        if resolution not in (64, 128):
            raise ShapewrightError(f"resolution must be 64 or 128, got {resolution}.")
        check_seed(seed)
        self.upsampler.check_resolutions(AUTOENCODER_RESOLUTION, resolution)
        if not isinstance(shape, Tsdf):
            shape = mesh_to_tsdf(shape, AUTOENCODER_RESOLUTION, self.grid)
        if shape.resolution != AUTOENCODER_RESOLUTION:
            raise ShapewrightError(f"The autoencoder reads 64³ grids, got {shape.resolution}³. Pass the mesh instead.")
        self._check_input_grid(shape, self.text.autoencoder.spec.truncation)
        reconstruction = self.upsampler(self.text.reconstruct_shape(shape), resolution, (seed,))
        if reconstruction.is_empty:
            raise EmptyShapeError("The reconstruction is empty. Train the autoencoder on shapes like this one.")
        return self.attach_refiner(replace(reconstruction, frame=shape.frame, source=shape.source))

    def attach_refiner(self, shape: Tsdf) -> Tsdf:
        """Return `shape` with this model's refiner, if it has one, so that `to_mesh` gives a sharp surface."""
        return replace(shape, refiner=self.refiner)

    def note_on(self, prompt: str) -> str:
        """Return a warning if `prompt` contains no head noun of the training captions, and otherwise ""."""
        generator = self.prompt_generator
        if generator is None or not is_out_of_domain(prompt, generator.metadata.subjects):
            return ""
        warning = (
            "This prompt is far from what the model was trained on, so the result will resemble its training data."
        )
        if categories := generator.metadata.categories:
            ellipsis = " and more" if len(categories) > MAX_LISTED_CATEGORY_COUNT else ""
            warning += f" Its categories: {', '.join(categories[:MAX_LISTED_CATEGORY_COUNT])}{ellipsis}."
        return warning

    def plan_generation(self, request: GenerationRequest) -> GenerationPlan:
        return select_plan(request, self.prompt_generator, self.voxel_generators, self.upsampler)

    @property
    def editing_planner(self) -> "EditingPlanner":
        from shapewright.generation.editing import EditingPlanner  # deferred: imports the voxelizer

        return EditingPlanner(
            self.editing_settings, self.grid, self.placer, self.text, self.completion_generators, self.upsampler
        )

    def plan_editing(
        self, shape: "ShapeSource", prompt: str = "", resolution: int = 64, **options: Any
    ) -> "EditingPlan":
        """Plan a completion, or an edit if `options` has a `strength`. `options` are fields of `EditingRequest`."""
        from shapewright.generation.inputs import EditingRequest

        return self.editing_planner.create_plan(EditingRequest(shape, prompt.strip(), resolution, **options))

    def execute_plan(
        self, plan: "EditingPlan", n: int, seed: int, progress: Progress = ignore_progress, retry: bool = True
    ) -> list[Tsdf]:
        check_shape_count(n, plan.resolution)
        check_seed(seed)
        shapes = collect_edits(plan, n, seed, retry, progress)
        return list(map(self.attach_refiner, shapes))

    def save(self, model_directory: Path, half: bool = False) -> None:
        """Write the networks and model.json. `half` stores the weights in float16."""
        priors = {
            name: generator.descriptor_generator
            for name, generator in self.voxel_generators.items()
            if generator.descriptor_generator
        }
        networks: dict[str, nn.Module] = {
            **{f"prior-{name}": generator.prior for name, generator in priors.items()},
            **{f"voxel-{name}": generator.denoiser for name, generator in self.voxel_generators.items()},
            **{f"superres-{resolution}": network for resolution, network in self.upsampler.networks.items()},
            **{f"completion-{mode}": generator.completer for mode, generator in self.completion_generators.items()},
        }
        if self.placer:
            networks["placer"] = self.placer
        if self.refiner:
            networks["refiner"] = self.refiner.network
        if self.text:
            networks |= {"autoencoder": self.text.autoencoder, "text": self.text.denoiser}
        for name, network in networks.items():
            save_network(model_directory / name, network, half)
        metadata = ModelMetadata(
            grid=self.grid,
            text=self.text.metadata if self.text else None,
            voxel={name: generator.metadata for name, generator in self.voxel_generators.items()},
            priors={name: generator.metadata for name, generator in priors.items()},
            cascade_text=self.cascade_text.metadata if self.cascade_text else None,
            superres=self.upsampler.metadata,
            rework=self.editing_settings,
            placer=self.placer is not None,
            completion={mode: generator.metadata for mode, generator in self.completion_generators.items()},
            refiner=self.refiner is not None,
        )
        (model_directory / METADATA_FILE_NAME).write_text(metadata.model_dump_json(indent=2) + "\n", encoding="utf-8")

    def _check_input_grid(self, shape: Tsdf, min_truncation: float) -> None:
        if shape.is_empty:
            raise ShapewrightError("The grid is empty: it has no negative value.")
        offset, truncation = shape.offset / shape.cell_size, shape.truncation / shape.cell_size
        offset_matches = math.isclose(offset, self.grid.offset) or math.isclose(offset, self.grid.inset_distance)
        if truncation < min_truncation - 1e-6 or not offset_matches:
            raise ShapewrightError(
                f"This grid has an offset of {offset:g} and a truncation of {truncation:g} cells, but the model needs "
                f"{self.grid.offset:g} and at least {min_truncation:g}. Pass the mesh instead of the grid."
            )


def download_model(repository: str, revision: str | None) -> Path:
    """Download the top-level JSON and safetensors files of a Hugging Face repository."""
    from huggingface_hub import snapshot_download

    try:
        patterns = {"allow_patterns": ["*.json", "*.safetensors"], "ignore_patterns": ["*/*"]}
        return Path(snapshot_download(repository, revision=revision, **patterns))  # type: ignore[call-overload]
    except (OSError, ValueError) as error:
        # The client's message is omitted because it may contain a signed URL.
        raise ShapewrightError(
            f"{repository} is not a local directory, and could not be downloaded from Hugging Face "
            f"({type(error).__name__}). Check the name and the network. For a private repository, run `hf auth login`."
        ) from None


def find_model_directory(name: str | PathLike[str] | None = None) -> Path:
    """Resolve a path, "starter" or a repository id. None is the enclosing project's model, or else the starter."""
    if name is None:
        candidates = (directory / PROJECT_MODEL_DIRECTORY for directory in (Path.cwd(), *Path.cwd().parents))
        return next((path for path in candidates if (path / METADATA_FILE_NAME).is_file()), STARTER_DIRECTORY)
    path = Path(name)
    if isinstance(name, str) and not path.exists():
        if name == "starter":
            return STARTER_DIRECTORY
        # A typo in a local path must not download an unrelated repository.
        match = REPOSITORY_PATTERN.fullmatch(name)
        if match and not Path(path.parts[0]).exists() and path != PROJECT_MODEL_DIRECTORY:
            return download_model(match["id"], match["revision"])
    return path


def load_model(model_directory: str | PathLike[str] | None = None, device: str | None = None) -> Model:
    """Load a model from a directory, a Hugging Face repository (`owner/name[@revision]`) or "starter".

    The default is the model of the project that contains the working directory, or else the starter model.
    """
    path = find_model_directory(model_directory)
    metadata, torch_device = read_model_metadata(path), select_device(device)
    grid = metadata.grid

    def load_named_network(network_type: type[nn.Module], name: str) -> Any:
        return load_network(network_type, path / name, torch_device)

    text_generator = None
    if metadata.text:
        autoencoder, denoiser = load_named_network(Autoencoder, "autoencoder"), load_named_network(UinUNet, "text")
        text_generator = TextGenerator(metadata.text, grid, autoencoder, denoiser, torch_device)
    voxel_generators = {}
    for name, settings in metadata.voxel.items():
        descriptor_generator = None
        if name in metadata.priors:
            prior = load_named_network(Prior, f"prior-{name}")
            descriptor_generator = DescriptorGenerator(metadata.priors[name], prior, torch_device)
        network = load_named_network(MixerDenoiser if descriptor_generator else VoxelDenoiser, f"voxel-{name}")
        voxel_generators[name] = VoxelGenerator(settings, grid, network, torch_device, descriptor_generator)
    superres_networks = {
        resolution: load_named_network(Superres, f"superres-{resolution}")
        for resolution in metadata.superres.resolutions
    }
    placer = load_named_network(PlacementNetwork, "placer") if metadata.placer else None
    completion_generators = {
        mode: CompletionGenerator(settings, grid, load_named_network(Completer, f"completion-{mode}"), torch_device)
        for mode, settings in metadata.completion.items()
    }
    upsampler = Upsampler(metadata.superres, grid, superres_networks, torch_device)
    cascade_text = None
    if prompts := metadata.cascade_text:
        cascade_text = CascadeTextGenerator(prompts, voxel_generators[prompts.run], upsampler, torch_device)
    refiner = SurfaceRefiner(load_named_network(Refiner, "refiner")) if metadata.refiner else None
    editing_parts = metadata.rework, placer, completion_generators
    return Model(grid, text_generator, voxel_generators, upsampler, *editing_parts, cascade_text, refiner)
