from pathlib import Path

import pytest
import trimesh

from shapewright import load_model
from shapewright.config.choices import Format
from shapewright.studio.backend import StudioBackend

INPUTS = Path(__file__).parents[1] / "inputs"


def test_write_download_converts_the_unit_and_up_axis_of_an_upload(tmp_path, clip):
    model = load_model("starter")
    model.text.clip = clip
    backend, upload_path = StudioBackend(model, tmp_path), INPUTS / "stl-to-glb/chair.stl"
    result = backend.edit_shape(backend.create_request(str(upload_path), "a chair", True, [], "auto"), 0.1, 0, 1, 64)
    stl_path, stl_message = backend.write_download(result, Format.STL, None, None)
    glb_path, glb_message = backend.write_download(result, Format.GLB, None, None)
    assert trimesh.load_mesh(stl_path).extents[2] == pytest.approx(60, rel=0.05)
    assert trimesh.load_mesh(glb_path).extents[1] == pytest.approx(0.06, rel=0.05)
    assert stl_message.startswith(result.message) and stl_message.endswith("on the bed, stands.")
    assert "The GLB file is in meters with +Y up" in glb_message


def test_write_preview_returns_the_ground_plane_warning(tmp_path):
    backend = StudioBackend(load_model("starter"), tmp_path)
    request = backend.create_request(str(INPUTS / "ground-plane/chair-on-floor.obj"), "", True, [], "auto")
    with pytest.warns(UserWarning, match="ground plane"):
        scene_path, warning = backend.write_preview(request)
    assert "ground plane" in warning
    assert trimesh.load_mesh(scene_path).extents[1] == pytest.approx(1.6, rel=0.01)
