"""Numba decorators with the package's compile options. Import this on first use: Numba is slow to load."""

from collections.abc import Callable
from typing import Any, cast

import numba
from numba.core.caching import FunctionCache
from numba.core.runtime import rtsys
from numba.extending import register_jitable

# Not all of fast-math: holes are NaN or infinitely far, and the bounds tests must hold exactly.
_OPTIONS: dict[str, Any] = {"error_model": "numpy", "fastmath": {"contract", "arcp", "afn", "nsz"}}


class _FastLoadingCache(FunctionCache):  # type: ignore[misc]
    """Skips importing Numba's whole compiler and `scipy.linalg` on a cache hit; machine code needs only the runtime."""

    def load_overload(self, signature: Any, target_context: Any) -> Any:
        rtsys.initialize(target_context)
        return self._load_overload(signature, target_context)


def jit_inline[Function: Callable[..., Any]](function: Function) -> Function:
    """Register a plain function so that compiled code can call and inline it."""
    return cast(Function, register_jitable(forceinline=True, **_OPTIONS)(function))


def jit_compile[Function: Callable[..., Any]](function: Function) -> Function:
    """Compile `function` on its first call, with a disk cache. It runs without the GIL."""
    dispatcher = numba.njit(nogil=True, no_cfunc_wrapper=True, **_OPTIONS)(function)
    dispatcher._cache = _FastLoadingCache(function)
    return cast(Function, dispatcher)
