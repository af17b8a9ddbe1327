"""The values that options may take, and checks on them, each with an error that names the cure."""

from __future__ import annotations

import os
import sys
import warnings
from collections.abc import Collection, Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from numbers import Integral, Real
from typing import TYPE_CHECKING, Any, Literal, TypeAlias, TypeVar, get_args

import numpy as np

if TYPE_CHECKING:
    Seed: TypeAlias = int | np.random.SeedSequence | np.random.Generator | None

Control: TypeAlias = Literal["conditional", "marginal"]
RiskName: TypeAlias = Literal["gap", "net", "disagreement", "custom"]
MethodName: TypeAlias = Literal["auto", "paper", "single", "learned"]
PValue: TypeAlias = Literal[
    "binomial", "hoeffding-bentkus", "trinomial", "betting", "adaptive", "unconditional", "mixture"
]
CONTROLS: tuple[Control, ...] = get_args(Control)
RISK_NAMES: tuple[RiskName, ...] = get_args(RiskName)
METHODS: tuple[MethodName, ...] = get_args(MethodName)
PVALUES: tuple[PValue, ...] = get_args(PValue)

Choice = TypeVar("Choice", bound=str)
_IS_QUIET = ContextVar("is_quiet", default=False)


class DataWarning(UserWarning):
    """The data can be read, but they look misread: a column, a label or some padding."""


class GuaranteeWarning(UserWarning):
    """An assumption of the promise looks broken, so the promise may be false.

    To stop at these, call ``warnings.simplefilter("error", etcstat.GuaranteeWarning)``.
    """


def check_share(value: Any, name: str, *, allow_zero: bool = False) -> float:
    if isinstance(value, bool) or not isinstance(value, Real):
        raise TypeError(f"{name} must be a number between 0 and 1, not {value!r}.")
    number: Any = value
    if not (0 < number < 1 or (allow_zero and number == 0)):
        bounds = "at least 0 and below 1" if allow_zero else "strictly between 0 and 1"
        hint = f" For {number}%, pass {number / 100:g}." if 1 <= number < 100 else ""
        raise ValueError(f"{name} must be {bounds}, not {number}.{hint}")
    return float(value)


def check_alpha(value: Any, risk: RiskName | None = None, name: str = "alpha") -> float:
    """A tolerated risk. Without `risk`, 0 passes, to be checked again once the risk is known."""
    alpha = check_share(value, name, allow_zero=True)
    if alpha == 0 and risk not in (None, "net"):
        raise ValueError(
            f"{name} must be above 0 for risk={risk!r}, since no sample can show that a loss never "
            'occurs. Pass a small alpha, such as 0.01. For "no worse than reading to the end", '
            'pass risk="net", where gains can make up for losses.'
        )
    return abs(alpha)  # Not -0.0.


def check_count(value: Any, name: str, *, least: int = 1) -> int:
    if isinstance(value, bool) or not isinstance(value, Integral):
        raise TypeError(f"{name} must be an integer, not {value!r}.")
    if int(value) < least:
        raise ValueError(f"{name} must be at least {least}, not {value}.")
    return int(value)


def check_workers(value: Any) -> int:
    if isinstance(value, Integral) and value == -1:
        is_known = hasattr(os, "sched_getaffinity")  # Which cores this process may use.
        return len(os.sched_getaffinity(0)) if is_known else os.cpu_count() or 1
    return check_count(value, "workers")


def check_flag(value: Any, name: str) -> bool:
    if not isinstance(value, bool | np.bool_):
        raise TypeError(f"{name} must be True or False, not {value!r}.")
    return bool(value)


def check_choice(value: Any, name: str, choices: Collection[Choice]) -> Choice:
    if isinstance(value, str):
        for choice in choices:
            if choice == value:
                return choice
    raise ValueError(f"{name} must be one of {', '.join(map(repr, choices))}, not {value!r}.")


def check_type(value: Any, name: str, expected: type) -> None:
    if isinstance(value, expected):
        return
    if isinstance(getattr(value, "rule", None), expected):
        cure = "Pass its .rule."
    elif isinstance(value, str | os.PathLike):
        cure = f"Read a file with {expected.__name__}.load(path)."
    else:
        cure = f"Build one with etcstat.{expected.__name__}(...)."
    raise TypeError(
        f"{name} must be an etcstat.{expected.__name__}, not {type(value).__name__}. {cure}"
    )


def check_executor(executor: Any) -> None:
    from concurrent.futures import Executor  # Only now, since serving a rule does not need it.

    if executor is not None and not isinstance(executor, Executor):
        raise TypeError(
            f"executor must be a concurrent.futures.Executor, not {type(executor).__name__}. "
            "For a Dask client, pass client.get_executor()."
        )


def make_rng(seed: Seed) -> np.random.Generator:
    try:
        return np.random.default_rng(seed)
    except (TypeError, ValueError) as error:
        message = f"seed must be a non-negative integer or a NumPy Generator, not {seed!r}."
        raise type(error)(message) from None


def name_of(function: Any) -> str:
    """What to call a user's function, which may be a partial or an object."""
    function = getattr(function, "func", function)
    return getattr(function, "__name__", type(function).__name__)


@contextmanager
def quietly() -> Iterator[None]:
    """Silence `warn` here alone. `warnings.catch_warnings` would silence other threads too."""
    token = _IS_QUIET.set(True)
    try:
        yield
    finally:
        _IS_QUIET.reset(token)


def warn(message: str, category: type[Warning]) -> None:
    """Warn at the line of the user's program that called into the package."""
    if _IS_QUIET.get():
        return
    frame, level = sys._getframe(), 1
    while frame.f_back and frame.f_globals.get("__name__", "").startswith("etcstat."):
        frame, level = frame.f_back, level + 1
    warnings.warn(message, category, stacklevel=level)
