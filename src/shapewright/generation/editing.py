"""Plan a completion or an edit: select the mode, the known region and the sampler."""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import partial

from shapewright.config.model import EditingSettings
from shapewright.config.networks import AUTOENCODER_RESOLUTION, BASE_RESOLUTION, MIN_POINT_COUNT, CompletionMode
from shapewright.config.training import GuidedSampler, SamplerSettings
from shapewright.errors import ShapewrightError
from shapewright.generation.cascade import CompletionGenerator, Upsampler
from shapewright.generation.inpainting import KnownGeometry, sample_edits
from shapewright.generation.inputs import EditingRequest, PlacedInput, prepare_input, select_known_regions
from shapewright.generation.routing import check_no_guidance, check_prompt, check_resolution, override_sampler
from shapewright.generation.sampling import Seed, ShapeSampler, remove_small_components
from shapewright.generation.text import TextGenerator, TextRequest
from shapewright.geometry.grid import Tsdf
from shapewright.geometry.regions import Region
from shapewright.geometry.settings import GridSettings
from shapewright.networks.point_networks import PlacementNetwork

TEXT_MODES = ("text", "edit")  # the modes that sample from the text generator
TRAINING_HINTS = {
    "text": "set text.enabled and text.latent to true",
    "edit": "set text.enabled and text.latent to true",
    "voxels": "add voxels to completion.modes",
    "points": "add points to completion.modes",
}


@dataclass(frozen=True)
class EditingPlan:
    mode: str  # a key of TRAINING_HINTS
    prompt: str
    placed_input: PlacedInput
    known_geometry: KnownGeometry | None  # None for a point cloud
    resolution: int
    upsampler: Upsampler
    sampler: SamplerSettings
    sample_shapes: ShapeSampler  # at the generator's resolution, before upsampling

    def refine_shapes(self, shapes: Iterable[Tsdf], seeds: Sequence[Seed]) -> Iterator[Tsdf]:
        """Upsample `shapes` to `resolution`, restoring the known geometry at each resolution."""
        shapes = map(self._restore_known_geometry, shapes)
        resolution = AUTOENCODER_RESOLUTION if self.mode in TEXT_MODES else BASE_RESOLUTION
        while resolution < self.resolution:
            resolution *= 2
            shapes = map(self._restore_known_geometry, self.upsampler.upsample_shapes(shapes, seeds, resolution))
        frame, source = self.placed_input.placement.frame, self.placed_input.source
        return (replace(shape, frame=frame, source=source) for shape in shapes)

    def refine_shape(self, shape: Tsdf, seed: Seed) -> Tsdf:
        """Like `refine_shapes`, for one shape."""
        return next(self.refine_shapes([shape], [seed]))

    def postprocess_shape(self, shape: Tsdf) -> Tsdf:
        """Remove small components, except those of the input."""
        return self._restore_known_geometry(remove_small_components(shape))

    def _restore_known_geometry(self, shape: Tsdf) -> Tsdf:
        geometry = self.known_geometry
        return geometry.blend_shape(shape) if geometry and geometry.solid_region.polytopes else shape


@dataclass(frozen=True)
class EditingPlanner:
    settings: EditingSettings
    grid: GridSettings
    placer: PlacementNetwork | None
    text_generator: TextGenerator | None
    completion_generators: Mapping[CompletionMode, CompletionGenerator]
    upsampler: Upsampler

    def create_plan(self, request: EditingRequest) -> EditingPlan:
        check_resolution(request.resolution)
        if request.strength is not None and not 0 < request.strength <= 1:
            raise ShapewrightError(f"--strength must be greater than 0 and at most 1, got {request.strength:g}.")
        if request.strength is not None and not request.prompt:
            raise ShapewrightError("The prompt is empty. Describe the shape as it should be after the edit.")
        placed_input = self.prepare_input(request)
        solid_region, known_region = select_known_regions(request, placed_input)
        mode = self._select_mode(request, placed_input, known_region)
        mesh = placed_input.mesh
        geometry = None if mesh is None else KnownGeometry(mesh, solid_region, known_region, self.grid)
        build_plan = partial(
            EditingPlan, mode, request.prompt, placed_input, geometry, request.resolution, self.upsampler
        )
        if geometry and mode in TEXT_MODES:
            return build_plan(*self._plan_text_sampling(request, geometry))
        check_no_guidance(request.guidance)
        self.upsampler.check_resolutions(BASE_RESOLUTION, request.resolution)
        generator = self.completion_generators["voxels" if mode == "voxels" else "points"]
        sampler = override_sampler(generator.metadata.sampler, request.steps)
        if geometry and mode == "voxels":
            distances, known_depths, *_ = geometry.get_bounds(BASE_RESOLUTION)
            return build_plan(sampler, partial(generator.complete_grid, distances, known_depths, sampler=sampler))
        points = placed_input.points[solid_region.compute_depth(placed_input.points) >= 0]
        if request.keep is not None and len(points) < MIN_POINT_COUNT:
            raise ShapewrightError(
                f"--keep selects {len(points)} points, and completion needs at least {MIN_POINT_COUNT}."
            )
        return build_plan(sampler, partial(generator.complete_points, points, sampler=sampler))

    def prepare_input(self, request: EditingRequest) -> PlacedInput:
        if self.placer is None:
            raise ShapewrightError(
                f"This model supports neither completion nor editing. In params.yaml, {TRAINING_HINTS['text']} "
                "or add a mode to completion.modes, and run `dvc repro`."
            )
        return prepare_input(request, self.placer)

    def _select_mode(self, request: EditingRequest, placed_input: PlacedInput, known_region: Region) -> str:
        """Return the first trained mode among those that apply to `request`."""
        if placed_input.mesh is None and (request.prompt or request.strength is not None):
            raise ShapewrightError(
                "A prompt applies to meshes only. Complete the point cloud without a prompt, then edit the result."
            )
        if request.strength is not None:
            candidates = ["edit"]
        elif request.prompt:
            candidates = ["text"]
        elif placed_input.mesh is None:
            candidates = ["points"]
        else:
            candidates = ["voxels", "text", "points"] if known_region.polytopes else ["points", "text"]
        candidates = [request.mode] if request.mode in candidates else candidates
        trained_modes = {*self.completion_generators, *(TEXT_MODES if self.text_generator else ())}
        if not trained_modes.intersection(candidates):
            keep_would_help = "voxels" in trained_modes and candidates == ["points", "text"]
            hint = "Select a region with --keep, or" if keep_would_help else "To train it,"
            raise ShapewrightError(
                f'This input needs the mode "{candidates[0]}", which the model does not have. '
                f"{hint} {TRAINING_HINTS[candidates[0]]} in params.yaml and run `dvc repro`."
            )
        return next(mode for mode in candidates if mode in trained_modes)

    def _plan_text_sampling(
        self, request: EditingRequest, geometry: KnownGeometry
    ) -> tuple[GuidedSampler, ShapeSampler]:
        generator, settings = self.text_generator, self.settings
        assert generator
        if request.resolution < AUTOENCODER_RESOLUTION:
            raise ShapewrightError(f"resolution must be 64 or 128 for the text generator, got {request.resolution}.")
        self.upsampler.check_resolutions(AUTOENCODER_RESOLUTION, request.resolution)
        default_sampler = GuidedSampler(**settings.model_dump(include=set(GuidedSampler.model_fields)))
        sampler = override_sampler(default_sampler, request.steps, request.guidance if request.prompt else 1)
        check_prompt(generator, request.prompt)

        def sample_shapes(seeds: Sequence[Seed]) -> Iterator[Tsdf]:
            empty_tokens, tokens = generator.embed_prompts(["", request.prompt])
            requests = [TextRequest(tokens, seed) for seed in seeds]
            strength = request.strength or 1
            return sample_edits(generator, requests, empty_tokens, sampler, geometry, strength, settings.resamples)

        return sampler, sample_shapes
