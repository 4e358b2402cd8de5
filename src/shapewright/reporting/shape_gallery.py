"""Pages that show every stored shape with its axes, so that the user can review the orientations."""

import io
import math
from collections.abc import Iterator
from itertools import islice
from pathlib import Path
from typing import NamedTuple

import numpy as np
import pandas as pd
from PIL import Image

from shapewright.datasets.shapes import ShapeStore
from shapewright.datasets.tsdfs import read_tsdfs
from shapewright.geometry.grid import Tsdf
from shapewright.geometry.orientation import format_direction
from shapewright.geometry.render import render
from shapewright.reporting.page import encode_base64, render_template
from shapewright.reporting.tables import Table
from shapewright.runtime.progress import Progress, track_progress

SHAPES_PER_PAGE = 200
THUMBNAIL_SIZE = 128  # pixels
STATUS_LABELS = {"changed": "rotated", "table": "set by the table"}


class Thumbnail(NamedTuple):
    shape_id: str
    status: str
    axes: list[str]  # the file's directions that point right, up and to the front in the image
    image: str  # a JPEG file in Base64


def sort_for_review(shapes: pd.DataFrame) -> pd.DataFrame:
    """Add the column `status`. Doubtful shapes come first, then those with another status, then the rest."""
    statuses = [
        ", ".join(filter(None, [STATUS_LABELS.get(orientation), is_doubtful and "doubtful"]))
        for orientation, is_doubtful in zip(shapes["orientation"], shapes["doubtful"], strict=True)
    ]
    shapes = shapes.assign(status=statuses, has_status=list(map(bool, statuses)))
    return shapes.sort_values(
        ["doubtful", "has_status", "orientation", "category", "id"], ascending=[False, False, True, True, True]
    )


def format_axes(axes: list[list[float]]) -> list[str]:
    """Name each row without a plus sign, which a spreadsheet would take for a formula."""
    return [format_direction(axis).removeprefix("+") for axis in np.array(axes)]


def create_orientation_table(shapes: pd.DataFrame) -> Table:
    """List the rotated, overridden and doubtful `shapes`, in the format of `data.files.orientations`."""
    listed = sort_for_review(shapes).query("has_status")
    rows = [[shape.id, *format_axes(shape.axes)[1:], shape.status] for shape in listed.itertuples()]
    note = f"{len(rows)} in total. Up and front are directions in the mesh's file."
    return Table("orientations", "Rotated and doubtful shapes", note, ["id", "up", "front", "status"], rows)


def encode_thumbnail(shape: Tsdf) -> str:
    """Render the dilated surface, which is several times faster to extract than the final one."""
    buffer = io.BytesIO()
    Image.fromarray(render(shape.to_mesh(keep_offset=True), THUMBNAIL_SIZE)).save(buffer, "JPEG", quality=80)
    return encode_base64(buffer.getvalue())


def render_thumbnails(store: ShapeStore, shapes: pd.DataFrame) -> Iterator[Thumbnail]:
    for shape, tsdf in zip(shapes.itertuples(), read_tsdfs(store, store.resolutions[0], shapes), strict=True):
        yield Thumbnail(shape.id, shape.status, format_axes(shape.axes), encode_thumbnail(tsdf))


def write_gallery(output_directory: Path, store: ShapeStore, progress: Progress) -> list[str]:
    """Write the pages, and return their file names."""
    shapes = sort_for_review(store.table)
    page_names = [f"shapes-{index + 1}.html" for index in range(math.ceil(len(shapes) / SHAPES_PER_PAGE))]
    thumbnails = iter(track_progress(render_thumbnails(store, shapes), len(shapes), "Rendering all shapes", progress))
    for page_name in page_names:
        page_thumbnails = list(islice(thumbnails, SHAPES_PER_PAGE))
        page = render_template("gallery.html", thumbnails=page_thumbnails, page_name=page_name, page_names=page_names)
        (output_directory / page_name).write_text(page, encoding="utf-8")
    return page_names
