"""The decorator of all numba kernels, whose cache on disk is never stale and never required."""

import inspect
from collections.abc import Callable, Iterator
from contextlib import suppress
from functools import partial
from hashlib import sha256
from pathlib import Path
from typing import Any

import numpy as np
from numba import njit
from numba.core.caching import CompileResultCacheImpl, FunctionCache
from numba.extending import is_jitted

# Division by zero gives inf or NaN, as in numpy. No kernel is passed as a value, which needs a wrapper.
_OPTIONS: dict[str, Any] = {"nogil": True, "error_model": "numpy", "no_cfunc_wrapper": True}
_source_hashes: dict[str, str] = {}  # by module


def kernel(function: Callable[..., Any] | None = None, /, **options: Any) -> Any:
    """Compile a function with `numba.njit`, as `@kernel` or `@kernel(fastmath=True)`.

    A kernel may call the kernels and read the numbers and arrays that its module imports by name.
    """
    if function is None:
        return partial(kernel, **options)
    compiled: Any = njit(**_OPTIONS, **options)(function)
    # numba raises this where it finds no writable folder. Each process then compiles for itself.
    with suppress(RuntimeError):
        compiled._cache = _Cache(function)
    return compiled


def subroutine(function: Callable[..., Any] | None = None, /, **options: Any) -> Any:
    """A kernel that only its module's kernels can call. It compiles faster, having no interface to Python."""
    if function is None:
        return partial(subroutine, **options)
    options["no_cpython_wrapper"] = True
    return njit(**_OPTIONS, **options)(function)


def _source_hash(function: Callable[..., Any]) -> str:
    """Hash what a module's kernels are compiled from: its text, and the kernels and constants it imports."""
    if function.__module__ not in _source_hashes:
        parts = [Path(inspect.getfile(function)).read_bytes(), *_imported(function)]
        _source_hashes[function.__module__] = sha256(b"".join(parts)).hexdigest()[:12]
    return _source_hashes[function.__module__]


def _imported(function: Callable[..., Any]) -> Iterator[bytes]:
    for name, value in function.__globals__.items():
        if is_jitted(value) and value.py_func.__module__ != function.__module__:
            yield _source_hash(value.py_func).encode()
        elif name.isupper() and isinstance(value, np.ndarray):
            yield value.tobytes()
        elif name.isupper() and isinstance(value, int | float):
            yield repr(value).encode()


class _NamedBySource(CompileResultCacheImpl):
    """numba itself notices a change only in the kernel's own file, and reuses the names of outdated files."""

    def __init__(self, function: Callable[..., Any]) -> None:
        self.source_hash = _source_hash(function)
        super().__init__(function)

    def get_filename_base(self, fullname: str, abiflags: str) -> str:
        return super().get_filename_base(f"{fullname}-{self.source_hash}", abiflags)


class _Cache(FunctionCache):
    _impl_class = _NamedBySource

    def save_overload(self, sig: Any, data: Any) -> None:
        with suppress(OSError):  # A full disk costs only the next process's time.
            super().save_overload(sig, data)
