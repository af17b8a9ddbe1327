"""A model's recorded outputs, checked once on the way in."""

from __future__ import annotations

import copy
from collections.abc import Mapping
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

import numpy as np

from etcstat import _archive, _io, _losses, _probabilities
from etcstat._arrays import (
    Array,
    as_array,
    as_confidence,
    as_floats,
    as_lengths,
    as_sequences,
    read_only,
    refuse_cells,
    row_chunks,
    within,
)
from etcstat._checks import check_choice, check_share, make_rng
from etcstat._classes import as_class_column, as_classes, check_comparable
from etcstat._groups import Groups
from etcstat._limits import check_steps
from etcstat.rule import RISK_NAMES, RiskName, as_step_names
from etcstat.scores import top_probability

if TYPE_CHECKING:
    from numpy.typing import ArrayLike

    from etcstat._checks import Seed

_PER_ROW = ("confidence", "predictions", "labels", "lengths", "groups", "cost", "_custom_losses")


@dataclass(frozen=True, init=False, repr=False, eq=False)
class Traces:
    """What a model said at each step of each sequence.

    Parameters
    ----------
    confidence : array_like, shape (n, T)
        Any score where higher means surer, computed from the steps so far.
    predictions : array_like, shape (n, T)
        The class that the model would answer at each step.
    labels : array_like, shape (n,), optional
        The true classes. Without them, the risk is disagreement with the full-input answer.
    lengths : array_like of int, shape (n,), optional
        Each sequence's own number of steps; the cells past it are never read. Ragged lists imply
        it. Rules calibrated on such traces are open-ended.
    groups : array_like, shape (n,), optional
        The patient, device or other source of each sequence, where sources repeat.
    cost : array_like, shape (T,) or (n, T), optional
        The cumulative cost of reading up to each step, in any unit.

    Attributes
    ----------
    score : str or None
        The name of the function in `etcstat.scores` that gave the confidence, if known.
    step_names : tuple or None
        What a table called steps 1 to T, if it called them something else.

    Notes
    -----
    The arguments are also attributes. Arrays are viewed, not copied, so a memory map stays on the
    disk. Do not change them while the traces are in use.

    Examples
    --------
    >>> traces = Traces([[0.4, 0.9], [0.8, 0.7]], [["cat", "dog"], ["cat", "cat"]], ["dog", "cat"])
    >>> traces.losses()
    array([[1, 0],
           [0, 0]], dtype=int8)
    """

    confidence: Array
    predictions: Array | None = None
    labels: Array | None = None
    lengths: Array | None = None
    groups: Array | None = None
    cost: Array | None = None
    score: str | None = None
    step_names: tuple[float, ...] | None = None
    _custom_losses: Array | None = None

    def __init__(
        self,
        confidence: ArrayLike,
        predictions: ArrayLike,
        labels: ArrayLike | None = None,
        *,
        lengths: ArrayLike | None = None,
        groups: ArrayLike | None = None,
        cost: ArrayLike | None = None,
    ) -> None:
        self._take_sequences(confidence, lengths, groups, cost)
        answers = as_classes(
            self._per_step(predictions, "predictions"), "predictions", self.lengths
        )
        truth = None if labels is None else as_class_column(labels, "labels", len(self))
        check_comparable(answers, _losses.at_last_step(answers, self.lengths), truth)
        self._set(predictions=answers, labels=truth)

    @classmethod
    def from_probabilities(
        cls,
        probabilities: ArrayLike,
        labels: ArrayLike | None = None,
        *,
        score: _probabilities.Score | str = top_probability,
        classes: ArrayLike | None = None,
        lengths: ArrayLike | None = None,
        groups: ArrayLike | None = None,
        cost: ArrayLike | None = None,
    ) -> Traces:
        """Traces from class probabilities of shape (n, T, K).

        `score` is a function of `etcstat.scores`, its name, or your own function from (..., K) to
        (...). `classes` names the K columns, which are 0 to K - 1 by default.
        """
        function, name = _probabilities.resolve_score(score)
        array, found = as_sequences(probabilities, "probabilities")
        if array.ndim != 3 or array.size == 0:
            raise ValueError(
                "probabilities must have shape (n, T, K), for n sequences, T steps and K classes, "
                f"none of them 0, not {array.shape}."
            )
        ends = as_lengths(lengths, found, array.shape)
        confidence, columns = _probabilities.summarise(array, ends, function)
        names = _probabilities.as_class_names(classes, array.shape[2])
        if labels is not None:
            labels = as_class_column(labels, "labels", len(array))
            _probabilities.check_labels_are_classes(labels, names, stated=classes is not None)
        traces = cls(confidence, names[columns], labels, lengths=ends, groups=groups, cost=cost)
        return traces._replace(score=name)

    @classmethod
    def from_losses(
        cls,
        confidence: ArrayLike,
        losses: ArrayLike,
        *,
        binary: bool | None = None,
        lengths: ArrayLike | None = None,
        groups: ArrayLike | None = None,
        cost: ArrayLike | None = None,
    ) -> Traces:
        """Traces with your own (n, T) losses for stopping each sequence at each step.

        Losses must lie in [0, 1] and be 0 at a sequence's last step, also for the sequences that
        you have not seen. Booleans, or ``binary=True``, declare that they are only ever 0 or 1,
        which allows the exact binomial test.
        """
        traces = cls.__new__(cls)
        traces._take_sequences(confidence, lengths, groups, cost)
        values = traces._per_step(losses, "losses")
        traces._set(_custom_losses=_losses.as_custom_losses(values, traces.lengths, binary))
        return traces

    @classmethod
    def from_table(
        cls,
        table: Any,
        *,
        columns: Mapping[str, Any] | None = None,
        binary: bool | None = None,
    ) -> Traces:
        """Traces from a data frame with a row for each step of each sequence, in any order.

        Its columns are id, step, confidence and prediction, and optionally label, group and cost;
        or loss in place of prediction and label, with `binary` as for `from_losses`. `columns`
        gives other names, such as ``{"id": "patient"}``.
        """
        from etcstat._tables import read_frame

        return cls._from_fields(read_frame(table, columns=columns), binary)

    @classmethod
    def load(
        cls,
        path: _io.FilePath,
        *,
        columns: Mapping[str, Any] | None = None,
        binary: bool | None = None,
        progress: bool = True,
    ) -> Traces:
        """Read a .npz file, or a CSV, TSV or JSON Lines table laid out as for `from_table`.

        A .npz file comes from `save`, or holds arrays named like the arguments of `Traces`.
        With `progress`, a long read shows a bar on standard error.
        """
        if not _archive.is_archive(path):
            from etcstat._tables import read_text

            fields = read_text(path, columns=columns, progress=progress)
            with _io.reading(path, "traces"):
                return cls._from_fields(fields, binary)
        if columns:
            raise ValueError("columns names the columns of a table. Leave it out for a .npz file.")
        with open(path, "rb") as file, _io.reading(path, "traces"):
            return cls._from_fields(_archive.read(file), binary)

    def save(self, path: _io.FilePath) -> None:
        """Write a .npz file. A failed write leaves the old file whole."""
        fields = {name: getattr(self, name) for name in _archive.FIELDS}
        _archive.write(path, fields | {"losses": self._custom_losses})

    def __len__(self) -> int:
        return len(self.confidence)

    @property
    def n_steps(self) -> int:
        """T, the number of columns."""
        return self.confidence.shape[1]

    @property
    def binary(self) -> bool:
        """False only for losses of your own that may be fractions."""
        return self._custom_losses is None or self._custom_losses.dtype == bool

    def __getitem__(self, rows: Any) -> Traces:
        """The sequences chosen by a slice, a boolean mask or row numbers."""
        if not isinstance(rows, slice):
            is_tuple, rows = isinstance(rows, tuple), np.atleast_1d(as_array(rows, "rows"))
            if is_tuple or rows.ndim > 1 or (rows.size and rows.dtype.kind not in "biu"):
                raise TypeError("Index traces by rows only: a slice, a mask or row numbers.")
            rows = rows if rows.size else slice(0)
        arrays = {name: getattr(self, name) for name in _PER_ROW}
        if self.cost is not None and self.cost.ndim == 1:
            del arrays["cost"]
        chosen = self._replace(**{n: a[rows] for n, a in arrays.items() if a is not None})
        if len(chosen) == 0:
            raise ValueError("That selection has no rows. Traces need at least one sequence.")
        return chosen

    def split(self, fraction: float, *, seed: Seed = 0) -> tuple[Traces, Traces]:
        """A random `fraction` of the sequences (or of the groups, kept whole), and the rest."""
        groups = None if self.groups is None else Groups(self.groups)
        n = len(self) if groups is None else len(groups)
        size = round(check_share(fraction, "fraction") * n)
        if not 0 < size < n:
            raise ValueError(
                f"fraction={fraction:g} of {n} {'sequences' if groups is None else 'groups'} "
                "leaves one part empty. Choose one nearer 0.5, or record more."
            )
        first, second = np.split(make_rng(seed).permutation(n), [size])
        if groups is not None:
            first, second = groups.rows_of(first), groups.rows_of(second)
        return self[first], self[second]

    def with_confidence(self, scores: ArrayLike) -> Traces:
        """The same sequences with another confidence, of shape (n, T)."""
        confidence = as_floats(self._per_step(scores, "scores"), "scores")
        _refuse_nan(confidence, self.lengths, "scores")
        return self._replace(confidence=confidence, score=None)

    def losses(self, risk: RiskName | None = None) -> Array:
        """The (n, T) losses for stopping at each step; 0 at the last step and in the padding.

        The default `risk` is "gap" with labels, "disagreement" without, and "custom" for traces
        from `from_losses`.
        """
        risk = self._resolve_risk(risk)
        if self.predictions is not None:
            final = _losses.at_last_step(self.predictions, self.lengths)
            losses = _losses.FROM_PREDICTIONS[risk](self.predictions, final, self.labels)
        else:
            assert self._custom_losses is not None
            losses = self._custom_losses.astype(
                np.int8 if self.binary else self._custom_losses.dtype
            )
        if self.lengths is not None:
            for rows in row_chunks(losses):
                losses[rows][~within(self.lengths[rows], self.n_steps)] = 0
        return losses

    def __repr__(self) -> str:
        steps = f"{self.n_steps}" if self.lengths is None else f"up to {self.lengths.max()}"
        present = [name for name in ("labels", "groups", "cost") if getattr(self, name) is not None]
        present += ["custom losses"] if self.predictions is None else []
        extras = f", with {', '.join(present)}" if present else ""
        return f"<Traces: {len(self):,} sequences of {steps} steps{extras}>"

    def _resolve_risk(self, risk: RiskName | None) -> RiskName:
        """The risk that was asked for, or the default, if these traces can measure it."""
        available: tuple[RiskName, ...]
        if self.predictions is None:
            available, reason = ("custom",), "have their own losses and no predictions"
        elif self.labels is None:
            available, reason = ("disagreement",), "have no labels and no losses of their own"
        else:
            available, reason = ("gap", "net", "disagreement"), "are not from Traces.from_losses"
        if risk is not None and check_choice(risk, "risk", RISK_NAMES) not in available:
            raise ValueError(
                f"risk={risk!r} cannot be measured, because the traces {reason}. "
                f"Use other traces, or pass risk={available[0]!r}."
            )
        return risk or available[0]

    def _set(self, **fields: Any) -> None:
        for name, value in fields.items():
            vars(self)[name] = read_only(value) if isinstance(value, np.ndarray) else value

    def _replace(self, **fields: Any) -> Traces:
        """A copy with some fields replaced by values that need no checking."""
        traces = copy.copy(self)
        traces._set(**fields)
        return traces

    def _take_sequences(self, confidence: Any, lengths: Any, groups: Any, cost: Any) -> None:
        scores, ends = as_confidence(confidence, lengths, "confidence")
        check_steps(scores.shape[1], "confidence")
        _refuse_nan(scores, ends, "confidence")
        self._set(confidence=scores, lengths=ends)
        if groups is not None:
            self._set(groups=as_class_column(groups, "groups", len(self)))
        if cost is not None:
            self._set(cost=self._as_cost(cost))

    def _per_step(self, values: Any, name: str) -> Array:
        """`values` with a cell for each confidence, padded if it is ragged."""
        array, found = as_sequences(values, name)
        ends = np.full(len(self), self.n_steps) if self.lengths is None else self.lengths
        if found is not None and len(found) == len(self):
            for row in np.flatnonzero(found != ends)[:1]:
                raise ValueError(
                    f"{name} has {found[row]} steps in row {row}, but confidence has {ends[row]}."
                )
        if array.ndim == 2 and ends.max() == array.shape[1] < self.n_steps:
            array = np.pad(array, ((0, 0), (0, self.n_steps - array.shape[1])), mode="edge")
        if array.shape != self.confidence.shape:
            raise ValueError(
                f"{name} must have the shape of confidence, {self.confidence.shape}, with a row "
                f"for each sequence and a column for each step, not {array.shape}."
            )
        return array

    def _as_cost(self, values: Any) -> Array:
        array, _ = as_sequences(values, "cost")
        if array.ndim < 2 and array.shape != (self.n_steps,):
            raise ValueError(
                f"cost must have shape ({self.n_steps},) or {self.confidence.shape}, "
                f"not {array.shape}."
            )
        cost = as_floats(array if array.ndim == 1 else self._per_step(values, "cost"), "cost")

        def is_not_cumulative(chunk: Array) -> Array:
            return ~np.isfinite(chunk) | (chunk < np.insert(chunk[:, :-1], 0, 0, axis=1))

        message = (
            "cost is {value:g} at {place}, but must be finite, not negative, and never fall. "
            "It is cumulative: for the costs of single steps, pass their np.cumsum."
        )
        lengths = self.lengths if cost.ndim == 2 else None
        refuse_cells(np.atleast_2d(cost), is_not_cumulative, lengths, message)
        if not _losses.at_last_step(np.atleast_2d(cost), lengths).any():
            raise ValueError("cost is 0 everywhere. Leave it out to count each step alike.")
        return cost

    @classmethod
    def _from_fields(cls, fields: dict[str, Any], binary: bool | None) -> Traces:
        shared = {name: fields.get(name) for name in ("lengths", "groups", "cost")}
        if fields.get("predictions") is None:
            traces = cls.from_losses(
                fields["confidence"], fields["losses"], binary=binary, **shared
            )
        elif binary is not None or fields.get("losses") is not None:
            raise ValueError("Predictions cannot go with losses or binary=. Keep one or the other.")
        else:
            traces = cls(
                fields["confidence"], fields["predictions"], fields.get("labels"), **shared
            )
        step_names = as_step_names(fields.get("step_names"))
        if step_names is not None and len(step_names) != traces.n_steps:
            raise ValueError(f"step_names must name each of the {traces.n_steps} steps.")
        score = fields.get("score")
        score = str(score) if score is not None and score.ndim == 0 else None
        return traces._replace(score=score, step_names=step_names)


def _refuse_nan(confidence: Array, lengths: Array | None, name: str) -> None:
    if lengths is not None or np.isnan(confidence.min()):
        message = (
            " is NaN at {place}. If that is padding, pass lengths=; "
            "if the model gave no score there, use -inf."
        )
        refuse_cells(confidence, np.isnan, lengths, name + message)
