"""What inputs that are read at the same time must not share: a meter, or random numbers."""

import contextvars
import copy
import gc
import hashlib
import os
import pickle
import random
import threading
import time
from collections.abc import Callable, Iterator
from types import CodeType, FunctionType, ModuleType
from typing import Any, NamedTuple

import numpy as np

IDLE_SECONDS = 0.03  # Longer than a tick of the coarsest system clock.
MOST_OBJECTS = 20_000  # That are searched for generators, the nearest first.
MOST_DRAWS = 2**22  # By one reading, that can be told from seeding anew.


class SharedMeter:
    """Refuses bills that add up to more than their meter moved. Time may be billed to all."""

    def __init__(self, clock: Callable[[], float]) -> None:
        self.is_refused = False
        self._clock, self._billed, self._is_shared = clock, 0.0, True
        self._context = contextvars.copy_context()  # The caller's, and not that of some task.
        self._start, self._began = self._now(), time.perf_counter()
        time.sleep(IDLE_SECONDS)
        seconds = time.perf_counter() - self._began
        self._idle_rate = (self._now() - self._start) / seconds

    def add(self, before: float, after: float) -> None:
        if not self._is_shared:
            return
        now, self._billed = self._now(), self._billed + after - before
        moved = now - self._start
        # Time runs as fast while nothing is read. A worker's own meter shows other totals here.
        is_time = 3 * self._idle_rate * (time.perf_counter() - self._began) > moved
        self._is_shared = self._start <= before <= after <= now and not is_time
        if self._is_shared and self._billed > moved * (1 + 1e-6):
            self.is_refused = True
            raise ValueError(
                f"clock moved by {moved:g}, but the inputs were billed {self._billed:g}, since "
                "each paid for all that ran beside it. Leave clock= out, and let each step or "
                "probe give its own cost as a third value."
            )

    def _now(self) -> float:
        try:
            return float(self._context.run(self._clock))
        except Exception:  # It may exist only in the workers, which report a bad one.
            return np.nan


class Draw(NamedTuple):
    """That a reading took numbers from a generator as it found it."""

    state: bytes
    generator: tuple[int, int]  # Its process and its address.
    thread: int


class CopiedGenerators:
    """Refuses two readings that drew from one state.

    To carry a generator is not enough: many fitted models keep one that they never use again.
    Nor is it enough to change its state, since a function may seed it anew.
    """

    def __init__(self) -> None:
        self.is_refused = False
        self._seen: dict[bytes, Draw] = {}

    def add(self, draw: Draw) -> None:
        first = self._seen.setdefault(draw.state, draw)
        is_one_generator = first.generator == draw.generator and first.thread != draw.thread
        if first is not draw and not is_one_generator:
            self.is_refused = True
            raise ValueError(
                "The executor's workers got copies of one random generator, so several inputs drew "
                "the same numbers, and the sequences are not independent. Make a generator inside "
                "the function, with np.random.default_rng(), or give each input its own seed."
            )


def watch_generators(*roots: Any) -> Callable[[], tuple[Draw, ...]]:
    """A function that says which of the generators that these can reach have been used since."""
    defaults = [np.random.get_bit_generator(), random.random.__self__]  # type: ignore[attr-defined]
    found = [(one, _snapshot(one)) for one in _generators([*defaults, *roots])]

    def draws() -> tuple[Draw, ...]:
        return tuple(
            Draw(_state(before), (os.getpid(), id(generator)), threading.get_ident())
            for generator, before in found
            if _has_gone_on(before, _snapshot(generator))
        )

    return draws


def _snapshot(generator: Any) -> Any:
    """A copy, in NumPy's terms."""
    if not isinstance(generator, random.Random):
        return copy.deepcopy(generator)
    *words, position = random.Random.getstate(generator)[1]
    twister = np.random.MT19937(0)
    state: Any = {"key": np.array(words, np.uint32), "pos": position}
    twister.state = {"bit_generator": "MT19937", "state": state}
    return twister


def _state(generator: Any) -> bytes:
    return hashlib.sha256(pickle.dumps(generator.state)).digest()


def _has_gone_on(before: Any, after: Any) -> bool:
    """Whether drawing leads from one state to the other, as seeding anew does not."""
    if _state(before) == _state(after):
        return False
    if isinstance(before, np.random.SeedSequence):
        return True
    first, second = after.random_raw(2)
    for size in 2**10, MOST_DRAWS:  # Most readings draw few.
        stream = copy.deepcopy(before).random_raw(size)
        if ((stream[:-1] == first) & (stream[1:] == second)).any():
            return True
    return False


def _generators(queue: list[Any]) -> Iterator[Any]:
    seen = set()
    for value in queue:
        if id(value) in seen or issubclass(kind := type(value), ModuleType | random.SystemRandom):
            continue
        seen.add(id(value))
        if issubclass(kind, np.random.BitGenerator | np.random.SeedSequence | random.Random):
            yield value
        if len(queue) < MOST_OBJECTS:
            parts = _named_by(value) if kind is FunctionType else gc.get_referents(value)
            queue += parts[: MOST_OBJECTS // 20]


def _named_by(function: FunctionType) -> list[Any]:
    """What it carries, and of its own module and those that it uses, only what it names."""
    names = set(_names(function.__code__))
    named = list(map(function.__globals__.get, names))
    modules = [vars(module) for module in named if type(module) is ModuleType]
    named += [module[name] for module in modules for name in names if name in module]
    return [function.__closure__, function.__defaults__, function.__kwdefaults__, *named]


def _names(code: CodeType) -> Iterator[str]:
    yield from code.co_names
    for constant in code.co_consts:
        if isinstance(constant, CodeType):
            yield from _names(constant)
