"""A PyTorch implementation of `render` for GPUs, which renders all views of a mesh in one batch.

Memory grows with the number of samples in each face's bounding box, so it suits the small faces of marching cubes.
"""

from collections.abc import Sequence

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional as F
from trimesh import Trimesh

from shapewright.geometry.render import (
    CAMERA_DISTANCE,
    CREASE_COSINE,
    LIT_COLOR,
    SHADOW_COLOR,
    SUPERSAMPLING,
    compute_brightness,
    compute_lighting,
    get_occlusion_window,
    project_vertices,
)

_BARYCENTRIC_TOLERANCE = 1e-4  # adjacent faces overlap by this much, so that rounding leaves no cracks


def render_views(
    mesh: Trimesh, size: int, azimuths: Sequence[float], elevation: float, device: torch.device
) -> list[np.ndarray]:
    """Return one uint8 (size, size, 3) image for each of `azimuths`."""
    views = np.array([project_vertices(mesh, size, azimuth, elevation) for azimuth in azimuths], np.float32)
    camera_points, screen_points = torch.from_numpy(views).to(device).transpose(0, 1).flatten(1, 2)
    batched_faces = np.concatenate([mesh.faces + view * len(mesh.vertices) for view in range(len(azimuths))])
    faces = torch.from_numpy(batched_faces).to(device)
    corner_light = _shade_corners(camera_points, faces)
    samples = _rasterize_faces(screen_points[faces], corner_light, len(azimuths), size * SUPERSAMPLING)
    return list(_composite_images(F.avg_pool2d(samples, SUPERSAMPLING)).cpu().numpy())


def _expand_ranges(counts: Tensor) -> tuple[Tensor, Tensor]:
    """Return all index pairs (i, j) with j < counts[i], as two flat tensors."""
    outer = torch.repeat_interleave(counts)
    return outer, torch.arange(len(outer), device=outer.device) - (counts.cumsum(0) - counts)[outer]


def _shade_corners(points: Tensor, faces: Tensor) -> Tensor:
    """Return (faces, 3): the light at each corner on the visible side, smoothed except across creases."""
    a, b, c = points[faces].unbind(1)
    area_vectors = torch.linalg.cross(b - a, c - a)
    area_vectors *= (area_vectors * (a.new_tensor([0, 0, CAMERA_DISTANCE]) - a)).sum(1, keepdim=True).sign()
    normals, corners = F.normalize(area_vectors, eps=1e-20), faces.flatten()
    degrees = corners.bincount()
    corner, neighbor_rank = _expand_ranges(degrees[corners])
    neighbor = corners.argsort(stable=True)[(degrees.cumsum(0) - degrees)[corners[corner]] + neighbor_rank] // 3
    is_smooth = (normals[corner // 3] * normals[neighbor]).sum(1, keepdim=True) > CREASE_COSINE
    sums = area_vectors.new_zeros(len(corners), 3)
    sums.index_put_((corner,), area_vectors[neighbor] * is_smooth, accumulate=True)
    return compute_lighting.py_func(*sums.unbind(1)).view(-1, 3)


def _rasterize_faces(triangles: Tensor, corner_light: Tensor, view_count: int, resolution: int) -> Tensor:
    """Return (3, views, resolution, resolution): coverage, and the inverse depth and light of the nearest face."""
    start = triangles[..., :2].amin(1).ceil().long().clamp(min=0)
    spans = (triangles[..., :2].amax(1).floor().long().clamp(max=resolution - 1) + 1 - start).clamp(min=0)
    face, box_index = _expand_ranges(spans[:, 0] * spans[:, 1])
    position = start[face] + torch.stack([box_index % spans[face, 0], box_index // spans[face, 0]], dim=1)
    x, y = (triangles[face, :, :2] - position[:, None]).unbind(2)
    weights = torch.linalg.cross(x, y)
    weights /= weights.sum(1, keepdim=True)
    is_inside = weights.amin(1) >= -_BARYCENTRIC_TOLERANCE
    face, position, weights = face[is_inside], position[is_inside], weights[is_inside]
    sample = (face // (len(triangles) // view_count) * resolution + position[:, 1]) * resolution + position[:, 0]
    background = corner_light.new_zeros(view_count * resolution * resolution)
    fragment_inverse_depth = (weights * triangles[face, :, 2]).sum(1)
    inverse_depth = background.scatter_reduce(0, sample, fragment_inverse_depth, "amax")
    fragment_light = (weights * corner_light[face]).sum(1) * (fragment_inverse_depth == inverse_depth[sample])
    light = background.scatter_reduce(0, sample, fragment_light, "amax")
    return torch.stack([inverse_depth.sign(), inverse_depth, light]).view(3, view_count, resolution, resolution)


def _composite_images(pixels: Tensor) -> Tensor:
    """Convert the per-pixel means of `_rasterize_faces` to uint8 (views, size, size, 3) on white."""
    alpha, window = pixels[0, ..., None], get_occlusion_window(pixels.shape[-1])
    inverse_depth, light = pixels[1:] / pixels[0].clamp(min=1e-3)
    local_coverage, local_inverse_depth = F.avg_pool2d(pixels[:2], window, 1, window // 2)
    occlusion_depth = (local_inverse_depth / local_coverage.clamp(min=1e-3) - inverse_depth).clamp(min=0)
    brightness = compute_brightness.py_func(light, inverse_depth, occlusion_depth).clamp(max=1)
    color = torch.lerp(brightness.new_tensor(SHADOW_COLOR), brightness.new_tensor(LIT_COLOR), brightness[..., None])
    return (alpha * color + (1 - alpha) * 255).to(torch.uint8)
