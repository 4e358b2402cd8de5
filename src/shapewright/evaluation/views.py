"""CLIP features of rendered views of stored grids, for `clip_s` and `kid`."""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property
from itertools import islice
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from shapewright.datasets.shapes import ShapeStore
from shapewright.datasets.tsdfs import read_tsdfs
from shapewright.evaluation.grid_cache import GridCache, compute_grid_digests
from shapewright.geometry.grid import Tsdf
from shapewright.geometry.render import render
from shapewright.geometry.render_tensors import render_views
from shapewright.networks.clip import Clip
from shapewright.runtime.cache import compute_digest
from shapewright.runtime.fingerprint import compute_fingerprint
from shapewright.runtime.progress import Progress, track_progress

# The cameras, in degrees, and the image size in pixels.
AZIMUTHS = (20, 92, 164, 236, 308)
ELEVATION = 20
VIEW_SIZE = 224

IMAGE_BATCH_SIZE = 16  # on a CPU, 1.6 times as fast per image as a batch of 2


@dataclass(frozen=True)
class ViewEncoder:
    """Reads through a disk cache with one entry per grid and view, so that metrics share their common views."""

    clip: Clip
    resolution: int
    cache_directory: Path
    progress: Progress

    @cached_property
    def cache(self) -> GridCache:
        weights_path = Path(self.clip.settings.pretrained)
        weights = weights_path if weights_path.is_file() else self.clip.settings.pretrained  # a file counts by content
        key = compute_digest(compute_fingerprint(__name__), self.clip.settings.name, weights, self.clip.device.type)
        return GridCache(self.cache_directory / "views" / key)

    def render_shape(self, shape: Tsdf, azimuths: Sequence[int]) -> list[np.ndarray]:
        mesh = shape.to_mesh()
        if self.clip.device.type == "cuda":
            return render_views(mesh, VIEW_SIZE, azimuths, ELEVATION, self.clip.device)
        return [render(mesh, VIEW_SIZE, azimuth, ELEVATION) for azimuth in azimuths]

    def render_uncached_views(
        self, shapes: Iterable[tuple[str, Tsdf]], azimuths: Sequence[int]
    ) -> Iterator[tuple[str, int, np.ndarray | None]]:
        """Yield the digest, azimuth and image of each view that the cache lacks. An empty shape has no image."""
        for digest, shape in shapes:
            uncached = [azimuth for azimuth in azimuths if not self.cache.has_array(digest, str(azimuth))]
            images = [None] * len(uncached) if shape.is_empty else self.render_shape(shape, uncached)
            yield from ((digest, azimuth, image) for azimuth, image in zip(uncached, images, strict=True))

    def read_features(self, store: ShapeStore, shapes: pd.DataFrame, azimuths: Sequence[int], label: str) -> np.ndarray:
        """Return the features (shapes, azimuths, width) of `shapes`, which are rows of `store.table`.

        They are unit vectors, except for an empty grid: it has zeros, whose similarity to any text is 0.
        """
        digests = compute_grid_digests(store, self.resolution, shapes)
        uncached = self.cache.select_incomplete(digests, list(map(str, azimuths)))
        tsdfs = read_tsdfs(store, self.resolution, store.table.loc[uncached.index])
        uncached_shapes = track_progress(zip(uncached, tsdfs, strict=True), len(uncached), label, self.progress)
        views = self.render_uncached_views(uncached_shapes, azimuths)
        zeros = np.zeros(self.clip.feature_width, np.float32)
        while batch := list(islice(views, IMAGE_BATCH_SIZE)):
            images = [image for _, _, image in batch if image is not None]
            features = iter(self.clip.compute_image_features(images) if images else ())
            for digest, azimuth, image in batch:
                self.cache.write_array(digest, str(azimuth), zeros if image is None else next(features))
        return np.array([[self.cache.read_array(digest, str(azimuth)) for azimuth in azimuths] for digest in digests])

    def describe_protocol(self, shape_count: int, azimuths: Sequence[int]) -> dict[str, Any]:
        cameras = {"azimuths": azimuths, "elevation": ELEVATION, "pixels": VIEW_SIZE}
        return {**self.clip.settings.model_dump(), "shapes": shape_count, **cameras}
