"""Size limits of geometry files, which the parsers check before they allocate."""

from shapewright.errors import MeshError

# Both limits are well above the sizes of real inputs.
MAX_BYTE_COUNT = 2_000_000_000  # of one decompressed mesh file
MAX_FACE_COUNT = 20_000_000


def check_byte_count(count: int) -> None:
    if count > MAX_BYTE_COUNT:
        raise MeshError(f"its size is {count / 1e9:.1f} GB, and the limit is {MAX_BYTE_COUNT / 1e9:g} GB; simplify it")


def check_face_count(count: int) -> None:
    if count > MAX_FACE_COUNT:
        raise MeshError(f"it has {count:,} faces, and the limit is {MAX_FACE_COUNT:,}; simplify it")
