"""Rendered images of shapes, and labeled grids of images."""

import math
import textwrap
from collections.abc import Sequence
from dataclasses import replace
from itertools import product
from pathlib import Path
from typing import NamedTuple

import numpy as np
from matplotlib import get_data_path
from PIL import Image, ImageDraw, ImageFont
from trimesh import Trimesh

from shapewright.geometry.grid import Frame, Tsdf
from shapewright.geometry.render import render

# Lengths are in pixels.
IMAGE_SIZE = 200
LINE_HEIGHT = 16
CHARACTER_WIDTH = 7
ROW_GAP = 8
TEXT_COLOR = (40, 40, 40)
FONT = ImageFont.truetype(Path(get_data_path(), "fonts/ttf/DejaVuSans.ttf"), 12)


class ReportFigure(NamedTuple):
    """A PNG file and its description."""

    path: Path
    title: str
    note: str


def render_shape(shape: Tsdf) -> np.ndarray:
    """Return an RGB image of `shape` in grid coordinates, or a placeholder if it is empty."""
    if not shape.is_empty:
        return render(replace(shape, frame=Frame()).to_mesh(), IMAGE_SIZE)
    placeholder = Image.new("RGB", (IMAGE_SIZE, IMAGE_SIZE), "white")
    ImageDraw.Draw(placeholder).text((IMAGE_SIZE / 2, IMAGE_SIZE / 2), "(empty)", TEXT_COLOR, FONT, anchor="mm")
    return np.asarray(placeholder)


def convert_to_mesh(shape: Trimesh | np.ndarray) -> Trimesh:
    """Return a mesh unchanged, and a point cloud (n, 3) as one small octahedron per point."""
    if not isinstance(shape, np.ndarray):
        return shape
    offsets = np.concatenate([np.eye(3), -np.eye(3)]) * np.ptp(shape, axis=0).max() * 0.15 / len(shape) ** (1 / 3)
    faces = np.array(list(product((0, 3), (1, 4), (2, 5)))) + 6 * np.arange(len(shape))[:, None, None]
    return Trimesh((shape[:, None] + offsets).reshape(-1, 3), faces.reshape(-1, 3), process=False)


def render_input(shape: Trimesh | np.ndarray) -> np.ndarray:
    """Return an RGB image of a mesh or a point cloud."""
    return render(convert_to_mesh(shape), IMAGE_SIZE)


def render_cross_section(shape: Tsdf) -> np.ndarray:
    """Return the central slice along X as an RGB image, with the front on the left and empty space in white."""
    lightness = 0.5 + shape.values[shape.resolution // 2].astype(np.float64)[::-1, ::-1] / (2 * shape.truncation)
    image = Image.fromarray((255 * lightness).astype(np.uint8))
    return np.asarray(image.resize((IMAGE_SIZE, IMAGE_SIZE), Image.Resampling.NEAREST).convert("RGB"))


def wrap_text(text: str, column_count: int) -> list[str]:
    """Wrap `text` to the width of `column_count` images, truncated to four lines."""
    return textwrap.wrap(text, column_count * IMAGE_SIZE // CHARACTER_WIDTH, max_lines=4, placeholder=" …")


def create_image_grid(
    images: Sequence[np.ndarray], column_count: int, labels: Sequence[str] = (), label_span: int = 1, title: str = ""
) -> Image.Image:
    """Arrange `images` in row-major order. Each label is centered below `label_span` consecutive images."""
    title_lines, wrapped_labels = wrap_text(title, column_count), [wrap_text(label, label_span) for label in labels]
    title_height = LINE_HEIGHT * (len(title_lines) + bool(title_lines))
    row_height = IMAGE_SIZE + LINE_HEIGHT * max(map(len, wrapped_labels), default=0) + ROW_GAP
    row_count = max(math.ceil(len(images) / column_count), 1)
    grid = Image.new("RGB", (column_count * IMAGE_SIZE, title_height + row_count * row_height), "white")
    canvas = ImageDraw.Draw(grid)

    def write_lines(lines: list[str], center_x: float, top_y: float) -> None:
        for line_index, line in enumerate(lines):
            canvas.text((center_x, top_y + line_index * LINE_HEIGHT), line, TEXT_COLOR, FONT, anchor="ma")

    write_lines(title_lines, grid.width / 2, LINE_HEIGHT / 2)
    for index, image in enumerate(images):
        row, column = divmod(index, column_count)
        grid.paste(Image.fromarray(image), (column * IMAGE_SIZE, title_height + row * row_height))
    for index, lines in enumerate(wrapped_labels):
        row, column = divmod(index * label_span, column_count)
        write_lines(lines, (column + label_span / 2) * IMAGE_SIZE, title_height + row * row_height + IMAGE_SIZE)
    return grid


def write_image_grid(
    path: Path,
    images: Sequence[np.ndarray],
    column_count: int,
    labels: Sequence[str] = (),
    label_span: int = 1,
    title: str = "",
) -> None:
    """Save the result of `create_image_grid`, creating the parent directories of `path`."""
    path.parent.mkdir(parents=True, exist_ok=True)
    create_image_grid(images, column_count, labels, label_span, title).save(path)
