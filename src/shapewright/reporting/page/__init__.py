"""A report as one self-contained HTML file."""

import base64
import json
from collections.abc import Iterable, Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np
from jinja2 import Environment, PackageLoader, StrictUndefined

from shapewright.geometry.grid import Tsdf
from shapewright.reporting.images import ReportFigure
from shapewright.reporting.tables import Table, format_cell


def encode_base64(content: bytes) -> str:
    return base64.b64encode(content).decode("ascii")


def serialize_viewer_mesh(label: str, shape: Tsdf) -> dict[str, str]:
    """Encode a mesh for viewer.js: normalized int16 coordinates within the unit ball, and uint32 vertex indices."""
    mesh = shape.to_mesh()
    vertices = mesh.vertices - mesh.bounds.mean(axis=0)
    vertices = np.rint(vertices * 32767 / np.linalg.norm(vertices, axis=1).max()).astype("<i2")
    return {
        "label": label,
        "vertices": encode_base64(vertices.tobytes()),
        "faces": encode_base64(mesh.faces.astype("<u4").tobytes()),
    }


def render_template(name: str, **variables: Any) -> str:
    """Render an HTML template of this package. All variables are escaped."""
    environment = Environment(loader=PackageLoader(__name__, "."), autoescape=True, undefined=StrictUndefined)
    environment.filters |= {"format_cell": format_cell, "encode_file": lambda file: encode_base64(file.read_bytes())}
    environment.tests["figure"] = lambda item: isinstance(item, ReportFigure)
    return environment.get_template(name).render(variables)


def write_page(
    path: Path,
    title: str,
    sections: Mapping[str, Sequence[Table | ReportFigure]],
    viewer_shapes: Iterable[tuple[str, Tsdf]] = (),
    protocol: Mapping[str, Any] | None = None,
    links: Mapping[str, str] | None = None,
) -> None:
    """`sections` maps headings to their content. `viewer_shapes` are labeled shapes; empty ones are omitted.

    `links` maps labels in the navigation bar to other pages.
    """
    page = render_template(
        "index.html",
        links=links or {},
        title=title,
        sections=sections,
        shapes=[serialize_viewer_mesh(label, shape) for label, shape in viewer_shapes if not shape.is_empty],
        protocol=protocol and json.dumps(protocol, indent=2, ensure_ascii=False),
    )
    path.write_text(page, encoding="utf-8")
