"""Hot loops, compiled by Numba and cached on disk.

Importing Numba takes most of a second, so a kernel is only declared when its module is imported.
A service that schedules calls `load_kernels` before it joins; the others never pay for it.
"""

import fcntl
import hashlib
import logging
import os
import sys
from collections.abc import Callable
from pathlib import Path
from typing import Any, TypeVar, cast

Function = TypeVar("Function", bound=Callable[..., Any])

log = logging.getLogger(__name__)

_TYPES = {"Mask": "boolean[::1]", "Ints": "int64[::1]", "Ids": "int32[::1]"}
_TYPES["Words"] = "PyArray(int64, 1, 'C')"
_COMPILED_IN = ("intrinsics.py", "operations.py")
"""Files that have no kernels, but whose code or constants become part of some."""
_declared: list["_Kernel"] = []


class _Kernel:
    def __init__(self, function: Callable[..., Any], parameters: str) -> None:
        self.function = function
        self.parameters = parameters
        self.compiled: Callable[..., Any] | None = None

    def __call__(self, *arguments: Any) -> Any:
        if self.compiled is None:
            load_kernels()
            assert self.compiled is not None
        return self.compiled(*arguments)

    def signatures(self) -> list[str]:
        parameters = self.parameters
        for name, spelling in _TYPES.items():
            parameters = parameters.replace(name, spelling)
        variants = {parameters.replace("Rows", rows) for rows in ("none", _TYPES["Ints"])}
        return [f"({variant},)" for variant in sorted(variants)]


def kernel(parameters: str = "") -> Callable[[Function], Function]:
    """Declares a kernel with the given parameter types, or without any, a helper for kernels.

    `Rows` is an array of rows, or None for all of them. Numba compiles each case on its own, and
    vectorises the second. Filling an array that is passed in saves 2 µs over returning a new one.
    `Words` is an `array.array` of int64, which Python makes and changes faster than NumPy's.
    A helper must be declared before the kernels that use it. One from another module is called
    through that module.
    """

    def declare(function: Function) -> Function:
        _declared.append(_Kernel(function, parameters))
        return cast(Function, _declared[-1])

    return declare


def array_at(address: int, length: int, kind: Any) -> Any:
    """For kernels only: a view of an array that their caller keeps alive."""
    raise NotImplementedError


def read_clock(clock_id: int, timespec: Any) -> int:
    """For kernels only: `clock_gettime` in nanoseconds. `timespec` has room for two int64."""
    raise NotImplementedError


def load_kernels() -> None:
    """Compiles the kernels declared so far, or reads them from the cache."""
    pending = [declared for declared in _declared if declared.compiled is None]
    if not pending:
        return
    import numba

    # Numba imports this when it first sees an array, which would be inside a plugin's timer.
    import numpy.ma  # noqa: F401

    import moorage.cluster.intrinsics  # noqa: F401

    # Numba's cache takes no lock of its own.
    folder = _cache_folder(pending, numba.__version__)
    with (folder / "lock").open("a") as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)
        if not any(folder.glob("*/*.nbi")):
            log.warning("compiling kernels into %s; this happens once", folder)
        numba.config.CACHE_DIR = str(folder)
        for declared in pending:
            if declared.parameters:
                jit = numba.njit(declared.signatures(), cache=True, nogil=True, error_model="numpy")
            else:
                jit = numba.njit(forceinline=True, error_model="numpy")
            function = declared.function
            declared.compiled = function.__globals__[function.__name__] = jit(function)


def _cache_folder(kernels: list[_Kernel], numba_version: str) -> Path:
    """It is named after all of Moorage's kernels, and not just those that have been imported.

    So what one process has compiled, as when an image is built, serves every kind of service.
    Each installation has its own, since Numba shares nothing between them.
    """
    package = Path(__file__).parents[1]
    sources = {*package.rglob("*.py")}
    sources |= {Path(declared.function.__code__.co_filename) for declared in kernels}
    digest = hashlib.sha256(f"{numba_version} {sys.version} {_TYPES} {package}".encode())
    for source in sorted(sources):
        if b"@kernel(" in (text := source.read_bytes()) or source.name in _COMPILED_IN:
            digest.update(text)
    caches = os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache"
    root = Path(os.environ.get("MOORAGE_CACHE_DIR") or Path(caches, "moorage"))
    folder = root / f"kernels-{digest.hexdigest()[:16]}"
    folder.mkdir(parents=True, exist_ok=True)
    return folder
