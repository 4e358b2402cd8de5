"""Time the five CLIP-S views with the Numba renderer, and with the tensor renderer on the selected device.

python -m benchmarks.render
"""

from functools import partial

import numpy as np
import typer
from trimesh import Trimesh

from benchmarks.timing import print_header, print_row, time_function
from shapewright.evaluation.views import AZIMUTHS, ELEVATION, VIEW_SIZE
from shapewright.generation.model import load_model
from shapewright.geometry.render import render
from shapewright.geometry.render_tensors import render_views
from shapewright.runtime.devices import select_device


def render_with_numba(mesh: Trimesh) -> list[np.ndarray]:
    return [render(mesh, VIEW_SIZE, azimuth, ELEVATION) for azimuth in AZIMUTHS]


def main() -> None:
    model, device = load_model("starter"), select_device()
    print_header("Grid", "Faces", "Numba, ms", f"Tensors on {device}, ms", "Values that differ by more than 1, %")
    for resolution in (64, 128):
        mesh = model.generate("a chair with arms", resolution=resolution)[0].to_mesh()
        numba_images, numba_seconds = time_function(partial(render_with_numba, mesh), 9)
        render_with_tensors = partial(render_views, mesh, VIEW_SIZE, AZIMUTHS, ELEVATION, device)
        tensor_images, tensor_seconds = time_function(render_with_tensors, 9)
        mismatch_percentage = 100 * float((np.abs(np.array(numba_images, int) - tensor_images) > 1).mean())
        print_row(f"{resolution}³", len(mesh.faces), 1000 * numba_seconds, 1000 * tensor_seconds, mismatch_percentage)


if __name__ == "__main__":
    typer.run(main)
