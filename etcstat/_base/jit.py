"""The one way in which kernels are compiled, with a disk cache that can only ever save time.

Numba's own cache raises when a file is damaged or cannot be written, and runs whatever machine
code it finds. It has no public hook for either, so this module extends its classes.
"""

import hashlib
import pickle
from collections.abc import Callable
from contextlib import suppress
from typing import Any, TypeVar

import numba
from numba.core.caching import FunctionCache
from numba.core.serialize import dumps

Function = TypeVar("Function", bound=Callable[..., Any])


def kernel(function: Function) -> Function:
    """Compile on first use, and keep the machine code on disk where that is possible."""
    compiled = numba.njit(function, nogil=True, error_model="numpy")
    if compiled is not function:  # They are the same under NUMBA_DISABLE_JIT.
        with suppress(Exception):  # No folder is writable, or Numba's classes have changed.
            compiled._cache = _ForgivingCache(function)
    return compiled


class _ForgivingCache(FunctionCache):  # type: ignore[misc]
    """A cache in which every failure is a miss."""

    def __init__(self, function: Callable[..., Any]) -> None:
        super().__init__(function)
        origin = repr((numba.__version__, self._impl.locator.get_source_stamp()))
        self._cache_file: _SealedFiles = _SealedFiles(self._cache_file, origin.encode())

    def load_overload(self, sig: Any, target_context: Any) -> Any:
        try:
            return super().load_overload(sig, target_context)
        except Exception:  # Unpickling garbage can raise anything.
            with suppress(Exception):
                self.flush()  # An empty index lets the fresh code be saved.
            return None

    def save_overload(self, sig: Any, data: Any) -> None:
        with suppress(Exception):
            super().save_overload(sig, data)


class _SealedFiles:
    """Numba's index and data files, with proof that an entry is whole and is the one asked for.

    Damaged machine code would crash the interpreter. And Numba writes the index first, so a full
    disk can leave it pointing at the code of an older source file or of other argument types.
    """

    def __init__(self, files: Any, origin: bytes) -> None:
        self._files, self._origin = files, origin

    def save(self, key: Any, code: Any) -> None:
        content = dumps((key, code))
        self._files.save(key, (self._seal(content), content))

    def load(self, key: Any) -> Any:
        seal, content = self._files.load(key) or (None, b"")
        if seal != self._seal(content):
            return None
        saved_key, code = pickle.loads(content)
        return code if saved_key == key else None

    def flush(self) -> None:
        self._files.flush()

    def _seal(self, content: bytes) -> bytes:
        return hashlib.sha256(self._origin + content).digest()
