"""Camera, lighting and a z-buffer rasterizer that needs no display and no OpenGL.

The lighting formulas are plain arithmetic, so `render_tensors` evaluates the same functions on tensors.
"""

import math
from typing import Any

import numpy as np
from scipy.ndimage import uniform_filter
from trimesh import Trimesh

from shapewright.errors import ShapewrightError
from shapewright.geometry.grid import Frame
from shapewright.geometry.jit import inlined, kernel
from shapewright.geometry.reading import get_referenced_vertices

MAX_IMAGE_SIZE = 4096
SUPERSAMPLING = 2  # samples along each side of a pixel
CAMERA_DISTANCE = 6.0  # from the center of the mesh, in radii of its bounding sphere
CREASE_COSINE = math.cos(math.radians(40))  # faces whose normals differ by more are not smoothed together
SHADOW_COLOR = (70.0, 62.0, 66.0)
LIT_COLOR = (246.0, 222.0, 194.0)

_KEY_LIGHT = (-0.42, 0.72, 0.55)  # directions to the lights, in camera coordinates
_FILL_LIGHT = (0.80, 0.10, 0.59)


def render(mesh: Trimesh, size: int = 256, azimuth: float = 35, elevation: float = 22) -> np.ndarray:
    """Return a uint8 (size, size, 3) image on white. Angles are in degrees: azimuth 0 views +Z, and 90 views +X.

    The bounding sphere of the mesh fills the image, so every view of one mesh has the same scale.
    """
    camera_points, screen_points = project_vertices(mesh, size, azimuth, elevation)
    faces = np.array(mesh.faces, dtype=np.int64, order="C")
    samples = _rasterize_faces(screen_points, faces, _shade_corners(camera_points, faces), size * SUPERSAMPLING)
    coverage, inverse_depth, light = _resolve_samples(*samples)
    window = get_occlusion_window(size)
    local_coverage = np.maximum(uniform_filter(coverage, window), 1e-3)
    local_inverse_depth = uniform_filter(inverse_depth * coverage, window) / local_coverage
    return _composite_image(coverage, inverse_depth, light, local_inverse_depth)


def project_vertices(mesh: Trimesh, size: int, azimuth: float, elevation: float) -> tuple[np.ndarray, np.ndarray]:
    """Return the vertices in camera coordinates, scaled into the unit ball, and in screen coordinates."""
    if not 1 <= size <= MAX_IMAGE_SIZE:
        raise ShapewrightError(f"size must be from 1 to {MAX_IMAGE_SIZE} pixels, got {size}.")
    referenced_vertices = get_referenced_vertices(mesh)
    frame = Frame.fit(referenced_vertices)
    radius = math.sqrt(np.square(frame.to_grid(referenced_vertices)).sum(axis=1).max())
    camera_points = frame.to_grid(mesh.vertices) @ (_compute_camera_axes(azimuth, elevation).T / radius)
    return camera_points, _project_to_screen(camera_points, size * SUPERSAMPLING)


def _compute_camera_axes(azimuth: float, elevation: float) -> np.ndarray:
    """Return the rows right, up, and toward the camera."""
    yaw, pitch = math.radians(azimuth), math.radians(elevation)
    right = math.cos(yaw), 0.0, -math.sin(yaw)
    up = -math.sin(yaw) * math.sin(pitch), math.cos(pitch), -math.cos(yaw) * math.sin(pitch)
    toward_camera = math.sin(yaw) * math.cos(pitch), math.sin(pitch), math.cos(yaw) * math.cos(pitch)
    return np.array([right, up, toward_camera])


def _project_to_screen(points: np.ndarray, resolution: int) -> np.ndarray:
    """Return column, row and inverse depth, which is linear on the screen and about 1 (back) to 3 (front)."""
    zoom = CAMERA_DISTANCE / (CAMERA_DISTANCE - points[:, 2])
    center, radius = (resolution - 1) / 2, 0.48 * resolution
    return np.column_stack(
        [center + radius * zoom * points[:, 0], center - radius * zoom * points[:, 1], 2 + zoom * points[:, 2]]
    )


def get_occlusion_window(size: int) -> int:
    """Return the side length, in pixels, of the window used for ambient occlusion."""
    return 2 * (size // 40) + 1


@inlined
def compute_lighting(x: Any, y: Any, z: Any) -> Any:
    """Return the light intensity on a surface with normal (x, y, z), which need not be normalized."""
    scale = 1 / ((x * x + y * y + z * z) ** 0.5 + 1e-30)
    key = (x * _KEY_LIGHT[0] + y * _KEY_LIGHT[1] + z * _KEY_LIGHT[2]) * scale + 0.15
    fill = (x * _FILL_LIGHT[0] + y * _FILL_LIGHT[1] + z * _FILL_LIGHT[2]) * scale
    return 0.22 + 0.33 * (key + abs(key)) / 1.15 + 0.08 * (fill + abs(fill)) + 0.1 * z * scale


@inlined
def compute_brightness(light: Any, inverse_depth: Any, occlusion_depth: Any) -> Any:
    """Darken `light` with distance and with depth behind the neighboring pixels (Luft et al. 2006).

    0 maps to `SHADOW_COLOR` and 1 to `LIT_COLOR`.
    """
    return light * (0.97 + 0.1 * (inverse_depth - 2)) * (1 - 0.5 * occlusion_depth / (occlusion_depth + 0.12))


@kernel
def _compute_facing_normals(points: np.ndarray, faces: np.ndarray) -> np.ndarray:
    """Return (faces, 4): the unit normal, oriented toward the camera, and twice the area."""
    normals = np.empty((len(faces), 4))
    for face in range(len(faces)):
        a, b, c = faces[face, 0], faces[face, 1], faces[face, 2]
        ux, uy, uz = points[b, 0] - points[a, 0], points[b, 1] - points[a, 1], points[b, 2] - points[a, 2]
        vx, vy, vz = points[c, 0] - points[a, 0], points[c, 1] - points[a, 1], points[c, 2] - points[a, 2]
        x, y, z = uy * vz - uz * vy, uz * vx - ux * vz, ux * vy - uy * vx
        area = math.sqrt(x * x + y * y + z * z) + 1e-30
        scale = math.copysign(1 / area, z * (CAMERA_DISTANCE - points[a, 2]) - x * points[a, 0] - y * points[a, 1])
        normals[face, 0], normals[face, 1], normals[face, 2], normals[face, 3] = x * scale, y * scale, z * scale, area
    return normals


@kernel
def _shade_corners(points: np.ndarray, faces: np.ndarray) -> np.ndarray:
    """Return (faces, 3): the light at each corner on the visible side, smoothed except across creases."""
    normals = _compute_facing_normals(points, faces)
    # One linked list of corners per vertex.
    corners = faces.ravel()
    first_corner, next_corner = np.full(len(points), -1), np.empty(len(corners), dtype=np.int64)
    for corner in range(len(corners)):
        next_corner[corner], first_corner[corners[corner]] = first_corner[corners[corner]], corner

    light = np.empty(len(corners), dtype=np.float32)
    for corner in range(len(corners)):
        fx, fy, fz = normals[corner // 3, 0], normals[corner // 3, 1], normals[corner // 3, 2]
        x = y = z = 0.0
        neighbor = first_corner[corners[corner]]
        while neighbor >= 0:
            gx, gy, gz = normals[neighbor // 3, 0], normals[neighbor // 3, 1], normals[neighbor // 3, 2]
            weight = normals[neighbor // 3, 3] if fx * gx + fy * gy + fz * gz > CREASE_COSINE else 0.0
            x, y, z = x + weight * gx, y + weight * gy, z + weight * gz
            neighbor = next_corner[neighbor]
        light[corner] = compute_lighting(x, y, z)
    return light.reshape(-1, 3)


@kernel
def _rasterize_faces(
    screen: np.ndarray, faces: np.ndarray, corner_light: np.ndarray, resolution: int
) -> tuple[np.ndarray, np.ndarray]:
    """Return the inverse depth (0 for the background) and the light of the nearest face at each sample."""
    inverse_depth = np.zeros((resolution, resolution), dtype=np.float32)
    light = np.zeros((resolution, resolution), dtype=np.float32)
    for face in range(len(faces)):
        a, b, c = faces[face, 0], faces[face, 1], faces[face, 2]
        ax, ay, bx, by, cx, cy = screen[a, 0], screen[a, 1], screen[b, 0], screen[b, 1], screen[c, 0], screen[c, 1]
        area = (bx - ax) * (cy - ay) - (by - ay) * (cx - ax)
        if abs(area) < 1e-9:
            continue
        inverse_area = 1 / area
        for row in range(max(math.ceil(min(ay, by, cy)), 0), min(math.floor(max(ay, by, cy)) + 1, resolution)):
            for column in range(max(math.ceil(min(ax, bx, cx)), 0), min(math.floor(max(ax, bx, cx)) + 1, resolution)):
                wb = ((column - ax) * (cy - ay) - (row - ay) * (cx - ax)) * inverse_area
                wc = ((bx - ax) * (row - ay) - (by - ay) * (column - ax)) * inverse_area
                wa = 1 - wb - wc
                face_inverse_depth = wa * screen[a, 2] + wb * screen[b, 2] + wc * screen[c, 2]
                if (min(wa, wb, wc) >= -1e-9) & (face_inverse_depth > inverse_depth[row, column]):
                    inverse_depth[row, column] = face_inverse_depth
                    light[row, column] = (
                        wa * corner_light[face, 0] + wb * corner_light[face, 1] + wc * corner_light[face, 2]
                    )
    return inverse_depth, light


@kernel
def _resolve_samples(inverse_depth: np.ndarray, light: np.ndarray) -> np.ndarray:
    """Return (3, size, size): each pixel's coverage, and the mean inverse depth and light of its covered samples."""
    size = len(inverse_depth) // SUPERSAMPLING
    pixels = np.zeros((3, size, size), dtype=np.float32)
    for row in range(size):
        for column in range(size):
            count = inverse_depth_sum = light_sum = 0.0
            for i in range(row * SUPERSAMPLING, (row + 1) * SUPERSAMPLING):
                for j in range(column * SUPERSAMPLING, (column + 1) * SUPERSAMPLING):
                    count += inverse_depth[i, j] > 0
                    inverse_depth_sum += inverse_depth[i, j]
                    light_sum += light[i, j]
            if count:
                pixels[0, row, column] = count / SUPERSAMPLING**2
                pixels[1, row, column], pixels[2, row, column] = inverse_depth_sum / count, light_sum / count
    return pixels


@kernel
def _composite_image(
    coverage: np.ndarray, inverse_depth: np.ndarray, light: np.ndarray, local_inverse_depth: np.ndarray
) -> np.ndarray:
    """Composite the shaded mesh over a white background."""
    size = len(coverage)
    image = np.full((size, size, 3), 255, dtype=np.uint8)
    for row in range(size):
        for column in range(size):
            alpha, pixel_inverse_depth = coverage[row, column], inverse_depth[row, column]
            if alpha > 0:
                occlusion_depth = max(local_inverse_depth[row, column] - pixel_inverse_depth, 0.0)
                brightness = min(compute_brightness(light[row, column], pixel_inverse_depth, occlusion_depth), 1.0)
                for channel in range(3):
                    color = SHADOW_COLOR[channel] + brightness * (LIT_COLOR[channel] - SHADOW_COLOR[channel])
                    image[row, column, channel] = alpha * color + (1 - alpha) * 255
    return image
