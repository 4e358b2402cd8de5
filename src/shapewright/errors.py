"""Errors that users can fix."""


class ShapewrightError(Exception):
    """Shown without a traceback. The message names the parameter, the value and the fix."""


class MeshError(ShapewrightError):
    """One mesh cannot be used. Batch operations list it as skipped and continue."""


class EmptyShapeError(ShapewrightError):
    """A network's output has no occupied cell."""


def is_out_of_memory(error: Exception) -> bool:
    """The CPU and MPS allocators of PyTorch raise plain RuntimeErrors, so the message is inspected."""
    patterns = "can't allocate memory", "not enough memory", "out of memory"
    return isinstance(error, MemoryError) or any(pattern in str(error) for pattern in patterns)
