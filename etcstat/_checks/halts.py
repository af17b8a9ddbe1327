"""A user's function from traces to halt times, which may stand for a rule."""

from collections.abc import Callable
from typing import Any, TypeAlias

import numpy as np

from etcstat._base.arrays import Array, as_integers
from etcstat._data.record import Record, lengths_of

HaltFunction: TypeAlias = Callable[[Any], Any]


def halt_times_of(function: HaltFunction, traces: Record, name: str) -> Array:
    """Its checked result. As under any rule, a short sequence stops at its own last step."""
    if (result := function(traces)) is None:
        raise TypeError(f"{name} gave None, but must return a halt time for each sequence.")
    times = as_integers(result, "The halt times")
    if times.shape != (len(traces),):
        raise ValueError(
            f"{name} gave halt times of shape {times.shape}, but must give one for each of the "
            f"{len(traces):,} sequences that it is called with."
        )
    if (outside := (times < 1) | (times > traces.n_steps)).any():
        row = outside.argmax()
        raise ValueError(
            f"{name} gave the halt time {times[row]} at row {row}, but steps count from 1 to "
            f"{traces.n_steps}. Add 1 to an index, and return the last step to read everything."
        )
    return np.minimum(times, lengths_of(traces))
