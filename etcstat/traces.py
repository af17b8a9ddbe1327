"""A model's recorded outputs, checked once on the way in."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

import numpy as np

from etcstat._base import files
from etcstat._base.arrays import Array, at_last_step
from etcstat._base.checks import check_share, make_rng
from etcstat._base.limits import check_steps
from etcstat._base.options import RiskName
from etcstat._base.record import Record, replaced, select_rows, set_fields
from etcstat._data import archive
from etcstat._data.classes import as_class_column, as_classes, check_comparable
from etcstat._data.convert import (
    as_array,
    as_confidence,
    as_floats,
    as_lengths,
    as_sequences,
    as_step_names,
    refuse_cells,
)
from etcstat._data.losses import as_custom_losses
from etcstat._data.probabilities import (
    Score,
    as_class_names,
    check_labels_are_classes,
    resolve_score,
    summarise,
)
from etcstat._guarantee.groups import Groups
from etcstat._guarantee.losses import losses_of, resolve_risk
from etcstat.scores import top_probability

if TYPE_CHECKING:
    from numpy.typing import ArrayLike

    from etcstat._base.checks import Seed


@dataclass(frozen=True, init=False, repr=False, eq=False)
class Traces(Record):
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
        check_comparable(answers, at_last_step(answers, self.lengths), truth)
        set_fields(self, predictions=answers, labels=truth)

    @classmethod
    def from_probabilities(
        cls,
        probabilities: ArrayLike,
        labels: ArrayLike | None = None,
        *,
        score: Score | str = top_probability,
        classes: ArrayLike | None = None,
        lengths: ArrayLike | None = None,
        groups: ArrayLike | None = None,
        cost: ArrayLike | None = None,
    ) -> Traces:
        """Traces from class probabilities of shape (n, T, K).

        `score` is a function of `etcstat.scores`, its name, or your own function from (..., K) to
        (...). `classes` names the K columns, which are 0 to K - 1 by default.
        """
        function, name = resolve_score(score)
        array, found = as_sequences(probabilities, "probabilities")
        if array.ndim != 3 or array.size == 0:
            raise ValueError(
                "probabilities must have shape (n, T, K), for n sequences, T steps and K classes, "
                f"none of them 0, not {array.shape}."
            )
        ends = as_lengths(lengths, found, array.shape)
        confidence, columns = summarise(array, ends, function)
        names = as_class_names(classes, array.shape[2])
        if labels is not None:
            labels = as_class_column(labels, "labels", len(array))
            check_labels_are_classes(labels, names, stated=classes is not None)
        traces = cls(confidence, names[columns], labels, lengths=ends, groups=groups, cost=cost)
        return replaced(traces, score=name)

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
        set_fields(traces, custom_losses=as_custom_losses(values, traces.lengths, binary))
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
        from etcstat._data.tables import read_frame

        return cls._from_fields(read_frame(table, columns=columns), binary)

    @classmethod
    def load(
        cls,
        path: files.FilePath,
        *,
        columns: Mapping[str, Any] | None = None,
        binary: bool | None = None,
        progress: bool = True,
    ) -> Traces:
        """Read a .npz file, or a CSV, TSV or JSON Lines table laid out as for `from_table`.

        A .npz file comes from `save`, or holds arrays named like the arguments of `Traces`.
        With `progress`, a long read shows a bar on standard error.
        """
        if not archive.is_archive(path):
            from etcstat._data.tables import read_text

            fields = read_text(path, columns=columns, progress=progress)
            with files.reading(path, "traces"):
                return cls._from_fields(fields, binary)
        if columns:
            raise ValueError("columns names the columns of a table. Leave it out for a .npz file.")
        with open(path, "rb") as file, files.reading(path, "traces"):
            return cls._from_fields(archive.read(file), binary)

    def save(self, path: files.FilePath) -> None:
        """Write a .npz file. A failed write leaves the old file whole."""
        fields = {name: getattr(self, name) for name in archive.FIELDS}
        archive.write(path, fields | {"losses": self.custom_losses})

    def __getitem__(self, rows: Any) -> Traces:
        """The sequences chosen by a slice, a boolean mask or row numbers."""
        if not isinstance(rows, slice):
            is_tuple, rows = isinstance(rows, tuple), np.atleast_1d(as_array(rows, "rows"))
            if is_tuple or rows.ndim > 1 or (rows.size and rows.dtype.kind not in "biu"):
                raise TypeError("Index traces by rows only: a slice, a mask or row numbers.")
            rows = rows if rows.size else slice(0)
        chosen = select_rows(self, rows)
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
        return replaced(self, confidence=confidence, score=None)

    def losses(self, risk: RiskName | None = None) -> Array:
        """The (n, T) losses for stopping at each step; 0 at the last step and in the padding.

        The default `risk` is "gap" with labels, "disagreement" without, and "custom" for traces
        from `from_losses`.
        """
        return losses_of(self, resolve_risk(self, risk))

    def __repr__(self) -> str:
        steps = f"{self.n_steps}" if self.lengths is None else f"up to {self.lengths.max()}"
        present = [name for name in ("labels", "groups", "cost") if getattr(self, name) is not None]
        present += ["custom losses"] if self.predictions is None else []
        extras = f", with {', '.join(present)}" if present else ""
        return f"<Traces: {len(self):,} sequences of {steps} steps{extras}>"

    def _take_sequences(self, confidence: Any, lengths: Any, groups: Any, cost: Any) -> None:
        scores, ends = as_confidence(confidence, lengths, "confidence")
        check_steps(scores.shape[1], "confidence")
        _refuse_nan(scores, ends, "confidence")
        set_fields(self, confidence=scores, lengths=ends)
        if groups is not None:
            set_fields(self, groups=as_class_column(groups, "groups", len(self)))
        if cost is not None:
            set_fields(self, cost=self._as_cost(cost))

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
        if not at_last_step(np.atleast_2d(cost), lengths).any():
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
        return replaced(traces, score=score, step_names=step_names)


def _refuse_nan(confidence: Array, lengths: Array | None, name: str) -> None:
    if lengths is not None or np.isnan(confidence.min()):
        message = (
            " is NaN at {place}. If that is padding, pass lengths=; "
            "if the model gave no score there, use -inf."
        )
        refuse_cells(confidence, np.isnan, lengths, name + message)
