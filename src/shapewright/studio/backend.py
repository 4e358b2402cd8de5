"""Request handling for the studio, independent of Gradio: sample shapes, and write viewer scenes and downloads."""

import tempfile
from dataclasses import dataclass, replace
from pathlib import Path
from typing import NamedTuple

from trimesh import Scene, Trimesh

from shapewright.config.choices import Format
from shapewright.errors import ShapewrightError
from shapewright.generation.editing import EditingPlan
from shapewright.generation.inputs import EditingRequest, select_known_regions
from shapewright.generation.model import Model
from shapewright.geometry.grid import Frame, Tsdf
from shapewright.geometry.regions import EMPTY_REGION, Region, clip_mesh
from shapewright.geometry.writing import BASE_COLOR, apply_shading
from shapewright.reporting.images import convert_to_mesh
from shapewright.reporting.output_writer import OutputWriter

KNOWN_REGION_COLOR = 0.08, 0.3, 0.75, 1.0  # linear RGBA


class StudioResult(NamedTuple):
    shape: Tsdf
    title: str
    in_source_coordinates: bool
    scene_path: Path
    message: str


@dataclass(frozen=True)
class StudioBackend:
    model: Model
    temporary_directory: Path

    @property
    def resolutions(self) -> list[int]:
        """The output resolutions that the model supports, in ascending order."""
        start, upsampler = 64 if self.model.prompt_generator else 32, self.model.upsampler
        return [target for target in (64, 128) if not upsampler.list_missing_resolutions(start, target)] or [start]

    def warm_up(self) -> None:
        """Load CLIP and compile the kernels, so that the first request is as fast as later ones."""
        self.generate_shape("", 0, None, self.resolutions[0])

    def generate_shape(self, prompt: str, seed: int, guidance: float | None, resolution: int) -> StudioResult:
        """If the model has no text generator, `prompt` is a category."""
        has_text_generator = self.model.prompt_generator is not None
        [shape] = self.model.generate(
            prompt if has_text_generator else "",
            seed=seed,
            resolution=resolution,
            category=None if has_text_generator else prompt.strip() or None,
            guidance=guidance if has_text_generator and prompt.strip() else None,
        )
        return self._create_result(shape, prompt, prompt)

    def create_request(
        self, upload_path: str | None, prompt: str, is_edit: bool, keep: list[str], up: str
    ) -> EditingRequest:
        if not upload_path:
            raise ShapewrightError("Upload a mesh or a scan first.")
        return EditingRequest(
            Path(upload_path),
            prompt.strip(),
            keep=keep or None,
            place="whole" if is_edit else "auto",
            up=None if up == "auto" else up,
            strength=self.model.editing_settings.strength if is_edit else None,
        )

    def write_preview(self, request: EditingRequest) -> tuple[Path, str]:
        """Write a scene of the upload in the grid's frame, as the model receives it. Also return any warning."""
        placed_input = self.model.editing_planner.prepare_input(request)
        solid_region, _ = select_known_regions(request, placed_input)
        mesh = convert_to_mesh(placed_input.points if placed_input.mesh is None else placed_input.mesh)
        for half_space in solid_region.polytopes if request.keep else ():  # split the faces that cross the boundary
            mesh = Scene([clip_mesh(mesh, half_space), clip_mesh(mesh, -half_space)]).to_mesh()
        return self._write_scene(mesh, solid_region), placed_input.warning.removeprefix(f"{request.source}: ")

    def edit_shape(
        self, request: EditingRequest, strength: float, seed: int, guidance: float, resolution: int
    ) -> StudioResult:
        """Complete or edit the upload. `strength` applies only to an edit, and `guidance` only with a prompt."""
        request = request._replace(
            resolution=resolution,
            guidance=guidance if request.prompt else None,
            strength=None if request.strength is None else strength,
        )
        plan = self.model.editing_planner.create_plan(request)
        [shape] = self.model.execute_plan(plan, 1, seed)
        title = f"{Path(str(request.source)).stem} {request.prompt or 'completed'}"
        return self._create_result(shape, title, request.prompt, plan)

    def write_download(
        self,
        result: StudioResult,
        file_format: Format,
        size_mm: float | None,
        max_faces: int | None,
        prepare: bool = True,
    ) -> tuple[Path, str]:
        """Return the file, and the result's message extended by any conversion and print measurements."""
        writer = OutputWriter(
            self._create_directory(), file_format, size_mm, max_faces, result.in_source_coordinates, prepare=prepare
        )
        path, print_report = writer.write_mesh(writer.find_unused_stem(result.title), result.shape)
        messages = result.message, writer.describe_conversion(result.shape), writer.describe_print(print_report)
        return path, " ".join(filter(None, messages))

    def _create_directory(self) -> Path:
        return Path(tempfile.mkdtemp(dir=self.temporary_directory))

    def _write_scene(self, mesh: Trimesh, known_region: Region) -> Path:
        """Write `mesh`, which is in the grid's frame, as a GLB file with `known_region` highlighted."""
        known_mask = known_region.compute_depth(mesh.triangles_center) >= 0
        submeshes = [
            apply_shading(Trimesh(mesh.vertices, mesh.faces[face_mask]), color)
            for color, face_mask in ((BASE_COLOR, ~known_mask), (KNOWN_REGION_COLOR, known_mask))
            if face_mask.any()
        ]
        Scene(submeshes).export(path := self._create_directory() / "shape.glb", include_normals=True)
        return path

    def _create_result(self, shape: Tsdf, title: str, prompt: str, plan: EditingPlan | None = None) -> StudioResult:
        mesh = replace(shape, frame=Frame()).to_mesh()
        known_region = plan.known_geometry.known_region if plan and plan.known_geometry else EMPTY_REGION
        components = "1 component" if (component_count := shape.pieces) == 1 else f"{component_count} components"
        message = f"{len(mesh.faces):,} faces, watertight, {components}. {self.model.note_on(prompt.strip())}"
        return StudioResult(shape, title, plan is not None, self._write_scene(mesh, known_region), message.strip())
