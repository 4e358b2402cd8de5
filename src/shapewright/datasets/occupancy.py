"""Read occupancy grids as meshes: binvox files, and NPZ files with one grid or a stack of grids."""

import io
import math
import zipfile
import zlib
from functools import lru_cache
from tokenize import TokenError

import numpy as np
from skimage.measure import marching_cubes
from trimesh import Trimesh
from trimesh.exchange.binvox import parse_binvox, voxel_from_binvox

from shapewright.datasets.source_files import SourceFile
from shapewright.errors import MeshError
from shapewright.geometry.limits import check_byte_count

OCCUPANCY_SUFFIXES = frozenset({".npz", ".binvox"})
MAX_CELL_COUNT = 512**3
MAX_GRID_COUNT = 1_000_000  # in one NPZ file


def check_cell_count(cell_count: int) -> None:
    if cell_count > MAX_CELL_COUNT:
        raise MeshError(f"the grid has {cell_count:,} cells; the limit is 512³")


def convert_occupancy_to_mesh(occupancy: np.ndarray) -> Trimesh:
    """Return the surface of the occupied cells, where cell [i, j, k] spans (i, j, k) to (i + 1, j + 1, k + 1)."""
    if not occupancy.any():
        raise MeshError("the grid has no occupied cell")
    vertices, faces, _, _ = marching_cubes(np.pad(occupancy, 1).astype(np.float32), 0.5, method="lorensen")
    return Trimesh(vertices - 0.5, faces[:, ::-1], process=False)


def read_binvox_mesh(file: SourceFile) -> Trimesh:
    """Read a binvox grid in the units that its header gives."""
    try:
        binvox = parse_binvox(io.BytesIO(file.read_bytes()))
        cell_count = math.prod(binvox.shape.tolist())
        check_cell_count(cell_count)
        if (encoded_count := int(binvox.rle_data[1::2].sum())) != cell_count:
            raise ValueError(f"the header declares {cell_count:,} cells, and the data has {encoded_count:,}")
        occupancy = voxel_from_binvox(binvox.rle_data, binvox.shape).matrix
    except (IndexError, OverflowError, ValueError) as error:
        raise MeshError(f"the file is truncated or is not a binvox file ({error})") from error
    # trimesh's own transform divides `scale` among n - 1 cells, whereas the format divides it among n.
    mesh = convert_occupancy_to_mesh(occupancy).apply_scale(binvox.scale / binvox.shape.max())
    return mesh.apply_translation(binvox.translate)


def read_npz_grids(file: SourceFile) -> np.ndarray:
    """Return the occupancy grids as bool (grids, x, y, z). The last file is cached, as grids are read one by one."""
    return _read_npz_grids_cached(file, file.path.stat().st_mtime_ns)


@lru_cache(maxsize=1)
def _read_npz_grids_cached(file: SourceFile, modification_time: int) -> np.ndarray:
    try:
        with (
            zipfile.ZipFile(io.BytesIO(file.read_bytes())) as archive,
            archive.open(find_grid_array(archive)) as stream,
        ):
            grids = np.lib.format.read_array(stream)
    except (ValueError, TypeError, EOFError, RuntimeError, TokenError, zipfile.BadZipFile, zlib.error) as error:
        raise MeshError(f"the file is not a valid NPZ file ({error})") from error
    if grids.dtype.kind not in "biuf" or not ((grids == 0) | (grids == 1)).all():
        raise MeshError("the array has values other than 0 and 1, so it is not an occupancy grid")
    return (grids if grids.ndim == 4 else grids[None]).astype(bool)


def find_grid_array(archive: zipfile.ZipFile) -> str:
    """Return the member that holds the grids. Its header is validated, since NumPy allocates whatever it declares."""
    headers = {}
    for name in archive.namelist():
        if name.endswith(".npy"):
            check_byte_count(archive.getinfo(name).file_size)
            with archive.open(name) as stream:
                is_version_1 = np.lib.format.read_magic(stream) == (1, 0)
                read_header = (
                    np.lib.format.read_array_header_1_0 if is_version_1 else np.lib.format.read_array_header_2_0
                )
                shape, _, dtype = read_header(stream)
            if len(shape) in (3, 4):
                headers[name] = shape, dtype
    if "occupancy.npy" not in headers and len(headers) != 1:
        raise MeshError(f'the file has {len(headers)} arrays of 3 or 4 dimensions; name the grid array "occupancy"')
    name = "occupancy.npy" if "occupancy.npy" in headers else next(iter(headers))
    (shape, dtype), stored_size = headers[name], archive.getinfo(name).file_size
    if not 0 < (declared_size := math.prod(shape) * dtype.itemsize) <= stored_size:
        raise MeshError(
            f"the array is empty or truncated: its header declares shape {shape} ({declared_size:,} bytes), "
            f"and {stored_size:,} bytes are stored"
        )
    check_cell_count(math.prod(shape[-3:]))
    if math.prod(shape[:-3]) > MAX_GRID_COUNT:
        raise MeshError(f"the array has {shape[0]:,} grids; the limit is {MAX_GRID_COUNT:,} per file")
    return name


def read_npz_mesh(file: SourceFile, index: int) -> Trimesh:
    """Return the surface of grid `index` of an NPZ file."""
    return convert_occupancy_to_mesh(read_npz_grids(file)[index])
