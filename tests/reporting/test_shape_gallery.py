import re

import numpy as np
import pandas as pd

from shapewright.datasets.orientation.overrides import read_orientations
from shapewright.datasets.shapes import ShapeStore
from shapewright.datasets.sources import MeshEntry
from shapewright.geometry.orientation import build_axes
from shapewright.geometry.settings import GridSettings
from shapewright.reporting import shape_gallery
from shapewright.runtime.progress import ignore_progress

SHAPES = pd.DataFrame(
    {
        "id": ["<b>a", "b", "c", "d"],
        "category": "",
        "axes": [build_axes(up, None).tolist() for up in ("y", "z", "-x", "y")],
        "orientation": ["kept", "table", "changed", "kept"],
        "doubtful": [False, False, False, True],
    }
)


def test_write_gallery_shows_every_shape_with_doubtful_and_changed_ones_first(tmp_path, monkeypatch):
    monkeypatch.setattr(shape_gallery, "SHAPES_PER_PAGE", 3)
    store = ShapeStore.create(tmp_path / "grids.zarr", GridSettings(), {8: len(SHAPES)})
    store.get_array(8)[:, 2:6, 2:6, 2:6] = np.int8(-50)
    store.write_table(SHAPES)
    page_names = shape_gallery.write_gallery(tmp_path, ShapeStore.open(tmp_path / "grids.zarr"), ignore_progress)
    pages = [(tmp_path / name).read_text(encoding="utf-8") for name in page_names]
    assert [re.findall("<b>(.*)</b>", page) for page in pages] == [["d", "c", "b"], ["&lt;b&gt;a"]]
    assert "up z, front -y, right x" in pages[0]
    assert f'href="{page_names[1]}"' in pages[0]


def test_create_orientation_table_is_readable_as_an_override_table(tmp_path):
    shape_gallery.create_orientation_table(SHAPES).write_files(tmp_path)
    entries = [MeshEntry(shape_id, f"{shape_id}.obj", None) for shape_id in SHAPES["id"]]
    orientations, _ = read_orientations(tmp_path / "orientations.csv", entries)
    assert orientations == {"d": ("+y", "+z"), "c": ("-x", "+z"), "b": ("+z", "-y")}
