"""Numba decorators for this package's kernels: cached on disk, single-threaded, and releasing the GIL."""

from typing import Any

import numba

# `fastmath` assumes finite values, so callers validate their input first.
kernel = numba.njit(cache=True, nogil=True, fastmath=True, error_model="numpy")
inlined = numba.njit(inline="always", fastmath=True, error_model="numpy")

# Rows along z are processed in chunks of this fixed length, which the compiler vectorizes.
# A chunk may extend past the end of its row, so rows are padded by this many elements.
LANES = 16

# Casts for use inside kernels. float32 doubles the SIMD width, and an unsigned index needs no wraparound check.
float32: Any = numba.float32
int32: Any = numba.int32
uint64: Any = numba.uint64
