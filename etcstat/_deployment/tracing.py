"""Stored audits as traces."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from etcstat._base.arrays import Array
from etcstat._data import build
from etcstat._data.labels import with_grades
from etcstat._data.record import as_unpadded, replaced, with_failures
from etcstat._deployment.grading import stored_grades
from etcstat._deployment.options import Options
from etcstat._deployment.reading import Reading, as_text
from etcstat._deployment.state import State
from etcstat._deployment.store import FAILED, Store
from etcstat.traces import Traces

NO_COHORT = "(none)"


def traces_of(
    readings: Sequence[Reading], ids: Sequence[Any], *, open_ended: bool, in_text: bool = False
) -> Traces:
    """Without the checks for misread data, which a few audits could trip by chance."""
    lengths = [len(reading.confidence) for reading in readings]
    cohorts = [NO_COHORT if one.cohort in (None, "") else one.cohort for one in readings]
    names = _padded([reading.names for reading in readings], object)
    given: build.Given = {
        "confidence": _padded([reading.confidence for reading in readings], float),
        "predictions": _texts(names) if in_text else _of_one_kind(names),
        "ids": _of_one_kind(np.array(ids, object)),
        "cohorts": _of_one_kind(np.array(cohorts, object)),
        **_costs(readings),
    }
    if open_ended or len(set(lengths)) > 1:
        given["lengths"] = lengths
    return as_unpadded(replaced(object.__new__(Traces), **vars(build.from_answers(given))))


def all_traces(store: Store, state: State, options: Options) -> Traces | None:
    """For the user: under the requests' own ids, and with all the grades that are known."""
    if not (audits := store.finished()):
        return None
    readings = list(audits.values())
    traces = traces_of(readings, [reading.id for reading in readings], open_ended=state.open_ended)
    if all(reading.cohort is None for reading in readings):
        traces = replaced(traces, cohorts=None)
    if options.needs_grades:
        grades = stored_grades(store, audits, traces.n_steps)
        traces = graded(traces, grades, has_verdicts=state.has_verdicts)
    return replaced(with_failures(traces, store.n_audits(FAILED)), model=store.model)


def graded(traces: Traces, grades: Array, *, has_verdicts: bool | None) -> Traces:
    """`grades` is NaN where one is missing. Those that are there were asked for."""
    was_asked = ~np.isnan(grades).all(axis=1)
    return replaced(with_grades(traces, grades, binary=has_verdicts is not False), _asked=was_asked)


def _padded(rows: Sequence[list[Any]], kind: type) -> Array:
    width = max(map(len, rows))
    return np.array([row + row[-1:] * (width - len(row)) for row in rows], kind)


def _of_one_kind(names: Array) -> Array:
    """Where some are text and others numbers, all become text."""
    kinds = {isinstance(name, str) for name in names.flat if name is not None}
    return names if len(kinds) < 2 else _texts(names)


def _texts(names: Array) -> Array:
    return np.array(list(map(as_text, names.flat)), object).reshape(names.shape)


def _costs(readings: Sequence[Reading]) -> dict[str, Array]:
    """As `record` takes them: a probe's price is paid only where a rule looks."""
    if not any(price for reading in readings for price in reading.prices):
        return {}
    prices = _padded([[price or 0 for price in one.prices] for one in readings], float)
    are_probes = _padded([reading.are_probes for reading in readings], bool)
    costs = {"cost": np.where(are_probes, 0, prices).cumsum(axis=1)}
    if are_probes.any():
        costs["probe_cost"] = np.where(are_probes, prices, 0)
    return costs
