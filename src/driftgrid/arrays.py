"""Array type aliases, and the decorator that compiles kernels."""

from collections.abc import Callable
from contextlib import AbstractContextManager
from functools import cache, partial
from typing import Any, cast

import numba
import numpy as np
from numpy.typing import NDArray
from threadpoolctl import ThreadpoolController

from driftgrid.cache_directory import get_cache_directory

Floats = NDArray[np.float64]
Singles = NDArray[np.float32]
Ints = NDArray[np.int64]
Bools = NDArray[np.bool_]


def kernel[Function: Callable[..., Any]](function: Function) -> Function:
    """Compile `function` with Numba, cached on disk and releasing the GIL.

    Numba invalidates its cache only when the kernel's own file changes, so a kernel must not call a
    kernel from another file.
    """
    compile_function = partial(numba.njit, nogil=True, error_model="numpy")
    try:
        return cast(Function, compile_function(function, cache=True))
    except RuntimeError:  # neither the package's directory nor the user's home is writable
        configured_directory = numba.config.CACHE_DIR
    try:
        numba.config.CACHE_DIR = str(get_cache_directory() / "numba")
        return cast(Function, compile_function(function, cache=True))
    except (OSError, RuntimeError):  # no directory is writable, so each process compiles
        return cast(Function, compile_function(function))
    finally:
        numba.config.CACHE_DIR = configured_directory


def limit_blas_threads() -> AbstractContextManager[Any]:
    """Return a context manager that limits BLAS to one thread.

    The matrices are small, and BLAS's threads spin for seconds when the cores are busy.
    """
    return cast(AbstractContextManager[Any], _get_thread_pools().limit(limits=1, user_api="blas"))


@cache
def _get_thread_pools() -> Any:
    return ThreadpoolController()


# Freeing a block of this size raises glibc's mmap threshold, so that the memory of one batch is
# reused for the next. Otherwise glibc unmaps it after each batch, and the page faults take a fifth
# of a run.
np.empty(31 << 20, dtype=np.uint8)
