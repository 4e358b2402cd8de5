"""Write shapes to an output directory, with a preview image and a JSON record. No existing file is overwritten."""

import io
import json
import re
import sys
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from itertools import count
from pathlib import Path
from typing import Any

import numpy as np

from shapewright.config.choices import Format
from shapewright.errors import MeshError, ShapewrightError
from shapewright.geometry.coordinates import describe_conversion, get_meters_per_unit
from shapewright.geometry.grid import Tsdf
from shapewright.geometry.printing import DEFAULT_MIN_WALL_MM, PrintReport
from shapewright.geometry.writing import PRINTING_FORMATS, check_min_wall_mm, check_size_mm, write_bytes, write_shape
from shapewright.reporting.images import create_image_grid, render_shape

MAX_STEM_LENGTH = 48
MAX_PREVIEW_SHAPE_COUNT = 64
MAX_PREVIEW_COLUMN_COUNT = 8


@dataclass(frozen=True)
class OutputWriter:
    """`write_shape` documents the fields."""

    output_directory: Path
    file_format: Format
    size_mm: float | None = None
    max_faces: int | None = None
    in_source_coordinates: bool = False
    source_units: str | None = None
    prepare: bool = True
    min_wall_mm: float | None = None

    def __post_init__(self) -> None:
        check_size_mm(self.size_mm)
        check_min_wall_mm(self.min_wall_mm, self.file_format, self.size_mm, self.prepare)
        if self.source_units is not None:
            get_meters_per_unit(self.source_units)  # rejects an unknown unit before sampling
        if self.output_directory.exists() and not self.output_directory.is_dir():
            raise ShapewrightError(f"--out must be a directory, but {self.output_directory} is a file.")

    def find_unused_stem(self, title: str) -> str:
        """Return a slug of `title`, numbered if a file in the output directory already uses it."""
        slug = "-".join(re.findall(r"[^\W_]+", title.lower()))[:MAX_STEM_LENGTH].strip("-") or "shape"
        used_stems = {re.split(r"[._]", path.name.lower())[0] for path in self.output_directory.glob("*")}
        candidates = (slug if number == 1 else f"{slug}-{number}" for number in count(1))
        return next(stem for stem in candidates if stem not in used_stems)

    @property
    def applied_min_wall_mm(self) -> float | None:
        if not self.prepare or self.file_format not in PRINTING_FORMATS:
            return None
        return DEFAULT_MIN_WALL_MM if self.min_wall_mm is None else self.min_wall_mm

    def write_mesh(self, stem: str, shape: Tsdf) -> tuple[Path, PrintReport | None]:
        path = self.output_directory / f"{stem}.{self.file_format}"
        options = self.size_mm, self.max_faces, self.in_source_coordinates, self.source_units
        return path, write_shape(path, shape, *options, prepare=self.prepare, min_wall_mm=self.min_wall_mm)

    def describe_print(self, report: PrintReport | None) -> str:
        """Return the measurements of a file for printing, and why a wall is below the minimum, if one is."""
        if report is None:
            return ""
        if not report.prepared or report.thinnest_wall_mm >= (self.applied_min_wall_mm or 0):
            return f"{report.format_summary()}."
        return (
            f"{report.format_summary()}. A wall is below {self.applied_min_wall_mm:g} mm: it is kept geometry, "
            "or the size or the face budget is too small."
        )

    def describe_conversion(self, shape: Tsdf) -> str:
        """Return a message about the change of unit and up axis that `write_mesh` applies, or "" if there is none."""
        if not self.in_source_coordinates or self.size_mm is not None:
            return ""
        return describe_conversion(
            shape.source._replace(units=self.source_units or shape.source.units), self.file_format
        )

    def write_results(
        self, title: str, shapes: Sequence[Tsdf], record: Mapping[str, Any], input_images: Sequence[np.ndarray] = ()
    ) -> dict[str, Any]:
        """Write the meshes, a preview that starts with `input_images`, and `record`. Return the extended record.

        A shape that cannot be written is listed under "skipped". If all are skipped, no file is written.
        """
        stem, file_names, written_shapes, skipped = self.find_unused_stem(title), [], [], []
        print_reports = {}
        for number, shape in enumerate(shapes, 1):
            try:
                path, print_report = self.write_mesh(f"{stem}_{number}", shape)
            except MeshError as error:
                skipped.append({"name": f"{stem}_{number}.{self.file_format}", "reason": str(error)})
                print(f"Skipped {skipped[-1]['name']}: {error}", file=sys.stderr)
                continue
            file_names.append(path.name)
            written_shapes.append(shape)
            print(path if (component_count := shape.pieces) == 1 else f"{path} ({component_count} components)")
            if print_report:
                print(f"  {self.describe_print(print_report)}")
                print_reports[path.name] = print_report._asdict()
        record = {**record, "size_mm": self.size_mm, "max_faces": self.max_faces, "units": self.source_units}
        record |= {
            "min_wall_mm": self.applied_min_wall_mm,
            "files": file_names,
            "skipped": skipped,
            "printing": print_reports,
        }
        if written_shapes:
            if message := self.describe_conversion(written_shapes[0]):
                print(f"{message} --units overrides it.")
            self._write_preview(
                stem, title, [*input_images, *map(render_shape, written_shapes[:MAX_PREVIEW_SHAPE_COUNT])]
            )
            write_bytes(self.output_directory / f"{stem}.json", f"{json.dumps(record, indent=2)}\n".encode())
        return {"folder": str(self.output_directory), **record}

    def _write_preview(self, stem: str, title: str, images: Sequence[np.ndarray]) -> None:
        buffer = io.BytesIO()
        create_image_grid(images, min(len(images), MAX_PREVIEW_COLUMN_COUNT), title=title).save(buffer, "PNG")
        write_bytes(self.output_directory / f"{stem}.png", buffer.getvalue())
