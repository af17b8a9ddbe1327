"""A model's recorded outputs, checked once on the way in."""

from __future__ import annotations

from collections.abc import Hashable, Iterable, Mapping, Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

import numpy as np

from etcstat import scores
from etcstat._base import files
from etcstat._base.arrays import Array, as_array
from etcstat._base.checks import (
    RiskName,
    check_choice,
    check_share,
    check_type,
    make_rng,
)
from etcstat._checks.frames import check_frames, in_order_of
from etcstat._checks.misread import check_markers, inspect, inspect_labels
from etcstat._checks.order import check_order
from etcstat._checks.padding import check_padded_votes
from etcstat._checks.repeats import check_disjoint
from etcstat._checks.unread import refuse_shared_across_parts
from etcstat._data import build
from etcstat._data.build import Score
from etcstat._data.hashes import first_hashes, mixed_with
from etcstat._data.identity import in_source
from etcstat._data.joining import joined
from etcstat._data.labels import as_rows
from etcstat._data.record import COSTS, FIELDS, Groups, Record, replaced, select_rows, set_fields
from etcstat._files import archive
from etcstat._files.roles import Roles
from etcstat._guarantee.losses import losses_of, resolve_risk

if TYPE_CHECKING:
    from numpy.typing import ArrayLike

    from etcstat._base.checks import Seed

_PROBABILITY_SCORES = {
    score.__name__: score
    for score in (scores.margin, scores.negative_entropy, scores.top_probability)
}


@dataclass(frozen=True, init=False, repr=False, eq=False)
class Traces(Record):
    """What a model said at each step of each sequence.

    Parameters
    ----------
    confidence : array_like, shape (n, T)
        Any score where higher means surer, computed from the steps so far.
    predictions : array_like, shape (n, T)
        The class that the model would answer at each step, or None where it has no answer yet.
    labels : array_like, shape (n,), optional
        The true classes. Without them, the risk is disagreement with the full-input answer.
        A missing label counts as the worst that it could be. That is None, NaN, a null, or a mark
        such as "Skip" or -1, unless it is the full-input answer in most of the rows that it labels.
    lengths : array_like of int, shape (n,), or int, optional
        Each sequence's own number of steps; the cells past it are never read. Ragged lists imply
        it. Rules calibrated on such traces are open-ended. The one number T only says that nothing
        is padding, and leaves rules of fixed length.
    groups : array_like, shape (n,), optional
        The patient, device or other source of each sequence, where sources repeat.
    cohorts : array_like, shape (n,), optional
        The site, language or device type of each sequence, for claims about one of them.
    ids : array_like, shape (n,), optional
        A name for each sequence. It follows its row everywhere, so that no sequence counts twice.
    cost : array_like, shape (T,) or (n, T), optional
        The total cost of reading up to and including each step, in any unit.
    probe_cost : float or array_like, shape (T,) or (n, T), optional
        The price of getting the answer at a step, in the same unit and not cumulative. It is paid
        only where a rule probes, and at a sequence's last step. Passing it declares that no step's
        confidence or answer depends on the earlier probes. `cost` is then 0 by default.
    model : str, optional
        A name for the model. A rule remembers it, and refuses the traces of another.
    marks : bool, default True
        With False, labels such as "unknown" and -1 are classes, whatever the model answers.

    Attributes
    ----------
    quality : ndarray, shape (n, T), or None
        As given to `from_quality`, with the worst case in place of a missing grade.
    ungraded : ndarray of bool, shape (n, T), or None
        Which grades are missing, if any is.
    unlabelled : ndarray of bool, shape (n,), or None
        Which labels are missing, if any is.
    score : str or None
        The name of the function in `etcstat.scores` that gave the confidence, if known.
    step_names : tuple or None
        What a table called steps 1 to T, if it called them something else.

    See Also
    --------
    from_probabilities, from_quality, from_votes, from_losses : From other kinds of output.
    record : From the model itself.
    from_table, load : From a data frame or a file.
    calibrate : Finds a stopping rule on traces.

    Notes
    -----
    The arguments are also attributes. Arrays of shape (n, T) are viewed, not copied, so a memory
    map stays on the disk. Do not change them while the traces are in use.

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
        cohorts: ArrayLike | None = None,
        ids: ArrayLike | None = None,
        cost: ArrayLike | None = None,
        probe_cost: ArrayLike | None = None,
        model: str | None = None,
        marks: bool = True,
    ) -> None:
        given = _arrays_among(locals())
        set_fields(self, **vars(build.from_answers(given)))
        inspect(self, given)

    @classmethod
    def from_probabilities(
        cls,
        probabilities: ArrayLike,
        labels: ArrayLike | None = None,
        *,
        score: Score | str = scores.top_probability,
        classes: ArrayLike | None = None,
        lengths: ArrayLike | None = None,
        groups: ArrayLike | None = None,
        cohorts: ArrayLike | None = None,
        ids: ArrayLike | None = None,
        cost: ArrayLike | None = None,
        probe_cost: ArrayLike | None = None,
        model: str | None = None,
        marks: bool = True,
    ) -> Traces:
        """Traces from class probabilities of shape (n, T, K).

        `score` is a function of `etcstat.scores`, its name, or your own function from (..., K) to
        (...). `classes` names the K columns, which are 0 to K - 1 by default.
        """
        given = _arrays_among(locals())
        if score in (scores.vote_lead, "vote_lead"):
            raise ValueError("vote_lead scores votes, not probabilities. Use Traces.from_votes.")
        if not callable(score):
            score = _PROBABILITY_SCORES[check_choice(score, "score", _PROBABILITY_SCORES)]
        name = next((name for name, known in _PROBABILITY_SCORES.items() if known is score), None)
        record, stray_label = build.from_probabilities(given, score, classes)
        inspect(record, given, stray_label)
        return cls._of(replaced(record, score=name))

    @classmethod
    def from_votes(
        cls,
        answers: Sequence[Sequence[Hashable]] | ArrayLike,
        labels: Sequence[Hashable] | ArrayLike | None = None,
        *,
        lengths: ArrayLike | None = None,
        groups: ArrayLike | None = None,
        cohorts: ArrayLike | None = None,
        ids: ArrayLike | None = None,
        cost: ArrayLike | None = None,
        probe_cost: ArrayLike | None = None,
        model: str | None = None,
        marks: bool = True,
    ) -> Traces:
        """Traces from each sequence's sampled answers, in order. A step is one more sample.

        The prediction is the commonest answer so far, and the earliest to appear among ties. The
        confidence is its lead over the runner-up; `scores.vote_lead` gives both live. Rows may
        differ in length, and None is a sample without an answer. Answers may be any hashable
        values. Unless all are strings or all are numbers, the traces name them by their text.

        Examples
        --------
        >>> traces = Traces.from_votes([["a", "b", "b", "b"]])
        >>> print(traces.predictions, traces.confidence)
        [['a' 'a' 'b' 'b']] [[1. 0. 1. 2.]]
        """
        given = _arrays_among(locals())
        record, samples = build.from_votes(given)
        padding = check_padded_votes(replaced(record, predictions=samples))
        inspect(record, given, padding or check_markers(record))
        return cls._of(replaced(record, score=scores.vote_lead.__name__))

    @classmethod
    def from_quality(
        cls,
        confidence: ArrayLike,
        quality: ArrayLike,
        *,
        predictions: ArrayLike | None = None,
        binary: bool | None = None,
        lengths: ArrayLike | None = None,
        groups: ArrayLike | None = None,
        cohorts: ArrayLike | None = None,
        ids: ArrayLike | None = None,
        cost: ArrayLike | None = None,
        probe_cost: ArrayLike | None = None,
        model: str | None = None,
    ) -> Traces:
        """Traces from the (n, T) quality of the answer at each step.

        The quality is a grader's verdict, as booleans, or a number in [0, 1] where higher is
        better. The risk "net" is the last step's quality minus that at the halt, and "gap" is its
        positive part. Booleans, or ``binary=True``, declare that the quality is only ever 0 or 1,
        which allows the exact tests. `predictions` are the answers themselves, for the risk
        "disagreement" and for learned rules.

        A missing grade (None, NaN or a null) counts as the worst case: the lowest at an early step,
        and the highest at the last. With `predictions`, equal answers in a row share a grade, as
        long as the known grades bear that out.

        See Also
        --------
        from_losses : For a harm that is not a drop in quality.

        Examples
        --------
        >>> Traces.from_quality([[0.4, 0.6, 0.9]], [[0.25, 1.0, 0.75]]).losses("net")
        array([[ 0.5 , -0.25,  0.  ]])
        """
        given = _arrays_among(locals())
        return cls._inspected(build.from_quality(given, binary), given)

    @classmethod
    def from_losses(
        cls,
        confidence: ArrayLike,
        losses: ArrayLike,
        *,
        binary: bool | None = None,
        lengths: ArrayLike | None = None,
        groups: ArrayLike | None = None,
        cohorts: ArrayLike | None = None,
        ids: ArrayLike | None = None,
        cost: ArrayLike | None = None,
        probe_cost: ArrayLike | None = None,
        model: str | None = None,
    ) -> Traces:
        """Traces with your own (n, T) losses for stopping each sequence at each step.

        Losses must lie in [0, 1] and be 0 at a sequence's last step, also for the sequences that
        you have not seen. Booleans, or ``binary=True``, declare that they are only ever 0 or 1,
        which allows the exact binomial test.

        See Also
        --------
        from_quality : Lets better early answers offset worse ones.
        """
        given = _arrays_among(locals())
        return cls._inspected(build.from_losses(given, binary), given)

    @classmethod
    def from_table(
        cls,
        table: Any,
        *,
        columns: Mapping[str, Any] | None = None,
        steps: Sequence[Any] | None = None,
        binary: bool | None = None,
        model: str | None = None,
        marks: bool = True,
    ) -> Traces:
        """Traces from a data frame with a row for each step of each sequence, in any order.

        Its columns are id, step, confidence and prediction, and optionally label, group, cohort,
        cost and probe_cost. A quality or a loss column may stand in for prediction and label, with
        `binary` as for `from_quality` and `from_losses`. `columns` gives other names, such as
        ``{"id": "patient"}``.

        `steps` lists the steps in their order, and they may then be names. With it, a row that is
        absent before a sequence's end is a step with no answer. `model` and `marks` are as for
        `Traces`.
        """
        from etcstat._files.tables import read_frame

        fields = read_frame(table, columns=columns, steps=steps, marks=marks)
        return cls._inspected(build.from_fields(fields | {"model": model}, binary), {})

    @classmethod
    def load(
        cls,
        path: files.FilePath,
        *,
        columns: Mapping[str, Any] | None = None,
        steps: Sequence[Any] | None = None,
        binary: bool | None = None,
        model: str | None = None,
        marks: bool = True,
        encoding: str | None = None,
        progress: bool = True,
    ) -> Traces:
        """Read a .npz file, or a table laid out as for `from_table`. "-" is standard input.

        A .npz file comes from `save`, or holds arrays named like the arguments of `Traces`. A
        table may be CSV, TSV, JSON Lines, a JSON array or Parquet, and may be compressed with
        gzip, bzip2 or xz. Text that is not Unicode needs its `encoding`, such as "cp1252". With
        `progress`, a long read shows a bar on standard error.
        """
        from etcstat._files.loading import load

        roles = Roles(columns, steps=steps, marks=marks)
        return cls._of(load(path, roles, binary, model, encoding, progress))

    @classmethod
    def concatenate(cls, parts: Iterable[Traces] | Mapping[str, Traces]) -> Traces:
        """The sequences of all parts, one after the other.

        The parts must be recorded alike, and share no id. Where the ids start again in each part,
        pass a dict that names each source, and an id becomes one such as "monday/7". If one part
        has `lengths`, they may differ in their number of steps. Groups with one name in two parts
        are one group.

        Examples
        --------
        >>> Traces.concatenate([Traces([[0.4, 0.9]], [[0, 1]]), Traces([[0.8, 0.7]], [[1, 1]])])
        <Traces: 2 sequences of 2 steps>
        """
        if isinstance(parts, Traces | str):
            raise TypeError("parts must be a list of traces: Traces.concatenate([first, second]).")
        if isinstance(parts, Mapping):
            return concatenated(parts, are_sources=True)
        return concatenated({f"parts[{index}]": part for index, part in enumerate(parts)})

    def save(self, path: files.FilePath) -> None:
        """Write a .npz file. A failed write leaves the old file whole."""
        archive.write(path, self)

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
        """A random `fraction` of the sequences (or of the groups, kept whole), and the rest.

        The draw depends on the seed and on the confidence that the traces were built with, so it
        is random even for sorted rows. `with_confidence` and `with_labels` do not change it.
        """
        groups = None if self.groups is None else Groups(self.groups)
        n = len(self) if groups is None else len(groups)
        size = round(check_share(fraction, "fraction") * n)
        if not 0 < size < n:
            raise ValueError(
                f"fraction={fraction:g} of {n} {'sequences' if groups is None else 'groups'} "
                "leaves one part empty. Choose one nearer 0.5, or record more."
            )
        check_order(self, seed, hashes := first_hashes(self))
        rng = mixed_with(int(hashes.sum()), make_rng(seed))
        first, second = np.split(rng.permutation(n), [size])
        if groups is not None:
            first, second = groups.rows_of(first), groups.rows_of(second)
        return self[first], self[second]

    def with_confidence(self, scores: ArrayLike) -> Traces:
        """The same sequences with another confidence, of shape (n, T)."""
        confidence = build.other_confidence(self, scores)
        check_frames({"scores": scores})
        return replaced(self, confidence=confidence, score=None, _first_hashes=first_hashes(self))

    def with_labels(self, rows: ArrayLike, labels: Sequence[Any] | ArrayLike) -> Traces:
        """The same sequences, with a label for each of these rows.

        Traces from `from_quality` take a row of grades for each, with an entry for every step.
        None or NaN leaves a label or a grade as it was. Results give no accuracy while others are
        missing, since labels that are added in this way are seldom a random sample. A pandas
        index of row numbers or of ids says which label is for which row.

        See Also
        --------
        rows_to_label : Says which rows are worth a label.
        """
        rows = as_rows(rows, len(self))
        labelled = Traces._of(build.with_labels(self, rows, in_order_of(rows, self.ids, labels)))
        inspect_labels(labelled)
        return labelled

    def losses(self, risk: RiskName | None = None) -> Array:
        """The (n, T) losses for stopping at each step; 0 at the last step and in the padding.

        The default `risk` is "gap" with labels or a quality, "disagreement" without, and "custom"
        for traces from `from_losses`.
        """
        return losses_of(self, resolve_risk(self, risk))

    def __repr__(self) -> str:
        steps = f"{self.n_steps}" if self.lengths is None else f"up to {self.lengths.max()}"
        optional = ("labels", "quality", "custom_losses", "groups", "cohorts", *COSTS)
        present = [name.replace("_", " ") for name in optional if getattr(self, name) is not None]
        extras = f", with {', '.join(present)}" if present else ""
        return f"<Traces: {len(self):,} sequences of {steps} steps{extras}>"

    @classmethod
    def _inspected(cls, record: Record, given: build.Given) -> Traces:
        inspect(record, given)
        return cls._of(record)

    @classmethod
    def _of(cls, record: Record) -> Traces:
        traces = cls.__new__(cls)
        set_fields(traces, **vars(record))
        return traces


def _arrays_among(arguments: dict[str, Any]) -> build.Given:
    """A constructor's arguments that hold data, less the optional ones that were left out."""
    always = ("confidence", "probabilities", "answers", "quality", "losses", "marks")
    return {
        name: value
        for name, value in arguments.items()
        if name in always or (name in FIELDS and name != "score" and value is not None)
    }


def concatenated(parts: Mapping[str, Traces], *, are_sources: bool = False) -> Traces:
    """`Traces.concatenate`, where errors call each part by its key."""
    for title, part in parts.items():
        check_type(part, title, Traces)
    if not parts:
        raise ValueError("parts is empty. Pass a list of at least one set of traces.")
    records, titles = list(parts.values()), list(parts)
    if are_sources:
        records = list(map(in_source, records, titles))
    if len(records) == 1:
        return records[0]
    record = joined(records, titles)
    check_disjoint(records, record, titles)
    refuse_shared_across_parts(record)
    inspect(record, {}, refuse=False)
    return Traces._of(record)
