"""Labels and grades that are partly missing, and that arrive a few at a time.

A missing grade is stored as the worst case: the lowest at an early step, and the highest at the
last. So whatever reads `quality` without `ungraded` errs on the side of caution.
"""

from collections import Counter
from typing import Any

import numpy as np

from etcstat._base.arrays import Array, as_array, as_integers, at_last_step, show, within
from etcstat._data.names import (
    TWIN_MARK,
    Categories,
    as_class,
    blank_of,
    decode,
    is_missing,
    is_text,
    key,
    steady,
)
from etcstat._data.record import Record, SomeRecord, lengths_of, replaced, sample_rows
from etcstat._data.spelling import NUMBER_MARKS, fold, is_filler, is_mark

SELECTED_SIGMAS, FEWEST_TO_TELL = 4, 100
FEW_MISSING = 0.01  # Of the rows. However they were chosen, they hardly move the accuracy.
STRAY_GRADES = 0.005  # The share of rows in which a grader may slip on equal answers.
_CELLS = 200_000  # That are read to tell whether the known labels were selected.


def with_blank_labels(record: SomeRecord) -> SomeRecord:
    """A record of predictions alone, as one whose labels are all still missing."""
    assert record.predictions is not None
    blanks = np.full(len(record), blank_of(record.predictions))
    return replaced(record, labels=blanks, unlabelled=np.ones(len(record), bool))


def without_labels(record: Record, rows: Array) -> Record:
    """As if the rows of this mask had never been judged."""
    if record.labels is None:
        grades = np.where(rows[:, None], np.nan, given_grades(record))
        return with_grades(record, grades, binary=record.binary)
    return replaced(record, unlabelled=unjudged(record) | rows)


def with_marks_settled(record: SomeRecord) -> SomeRecord:
    """Blanks for labels such as "Skip", which as a class could not lose.

    A mark is a class only if it is the full-input answer in most of the rows that it labels.
    """
    record = with_marks_restored(record)
    labels, predictions = record.labels, record.predictions
    if labels is None or predictions is None or record._literal_labels:
        return record
    if is_text(labels) != is_text(predictions):
        return record
    final = at_last_step(predictions, record.lengths)
    marks = _marks_among(labels, final)
    marks = [mark for mark in marks if not _is_mostly(final[labels == mark], mark)]
    if not marks:
        return record
    is_marked = np.isin(labels, marks)
    if labels.dtype.kind in "iu":
        labels = labels.astype(np.int64)  # Only that type has a blank.
    return replaced(
        record,
        labels=np.where(is_marked, blank_of(labels), labels),
        unlabelled=unjudged(record) | is_marked,
        _marked_labels=np.where(is_marked, labels.astype(object), "").astype(str),
    )


def with_marks_restored(record: SomeRecord) -> SomeRecord:
    """With the labels as they were given."""
    marks, labels = record._marked_labels, record.labels
    if marks is None or labels is None:
        return record
    is_marked = marks != ""
    if not is_text(labels):
        marks = np.where(is_marked, marks, "0").astype(float).astype(labels.dtype)
    missing = unjudged(record) & ~is_marked
    return replaced(
        record,
        labels=np.where(is_marked, marks, labels),
        unlabelled=missing if missing.any() else None,
        _marked_labels=None,
    )


def _marks_among(labels: Array, final: Array) -> list[Any]:
    if is_text(labels):
        return [label for label in set(labels.tolist()) if label and is_mark(label)]
    marks = np.unique(labels[np.isin(labels, NUMBER_MARKS)]).tolist()
    if not marks:
        return []
    classes = {*np.unique(final).tolist(), *np.unique(labels).tolist()}
    classes -= {blank_of(final), blank_of(labels)}
    return [mark for mark in marks if is_filler(mark, classes)]


def _is_mostly(answers: Array, mark: Any) -> bool:
    """In any spelling, so that a class that is spelt in two ways is reported as that."""
    counts = Counter(answers.tolist())
    n_alike = sum(n for answer, n in counts.items() if fold(str(answer)) == fold(str(mark)))
    return 2 * n_alike > len(answers)


def with_grades(record: SomeRecord, grades: Array, *, binary: bool) -> SomeRecord:
    """The record with these (n, T) grades, which are NaN where missing."""
    inside = within(lengths_of(record), record.n_steps)
    missing = absent = np.isnan(grades) & inside
    if absent.any() and record.predictions is not None and not record._grades_differ:
        shared = _shared(np.where(inside, grades, np.nan), record.predictions, lengths_of(record))
        if shared is None:
            record = replaced(record, _grades_differ=True)
        else:
            grades, missing = np.where(absent, shared, grades), absent & np.isnan(shared)
    if missing.any():
        grades = filled(replaced(record, quality=grades, ungraded=missing), early=0, last=1)
    masks = {"ungraded": missing, "_borrowed": absent & ~missing}
    return replaced(
        record,
        quality=grades == 1 if binary else grades,
        **{name: mask if mask.any() else None for name, mask in masks.items()},
    )


def _shared(grades: Array, answers: Array, lengths: Array) -> Array | None:
    """The grade of each cell's answer in its row, or None if equal answers are graded apart.

    Where a stray answer has several grades, the worst case holds.
    """
    rows, codes = np.arange(len(grades)), Categories.of(answers).codes.reshape(answers.shape)
    _, equals = np.unique(rows[:, None] * (int(codes.max()) + 1) + codes, return_inverse=True)
    equals, last = equals.reshape(answers.shape), (rows, lengths - 1)
    lowest, highest = np.full((2, equals.max() + 1), np.nan, grades.dtype)
    np.fmin.at(lowest, equals, grades)
    np.fmax.at(highest, equals, grades)
    is_compared = np.bincount(equals.ravel(), ~np.isnan(grades).ravel()) > 1
    n_compared, n_apart = (m[equals].any(axis=1).sum() for m in (is_compared, lowest < highest))
    if n_apart > max(1, STRAY_GRADES * n_compared):
        return None
    lowest[equals[last]] = np.where(np.isnan(grades[last]), highest[equals[last]], grades[last])
    return lowest[equals]


def not_given(record: Record) -> Array | None:
    """The mask of the grades that are missing or borrowed, if any is."""
    masks = [mask for mask in (record.ungraded, record._borrowed) if mask is not None]
    return np.logical_or.reduce(masks) if masks else None


def given_grades(record: Record) -> Array:
    """A copy of the grades as `with_grades` takes them."""
    assert record.quality is not None
    absent = not_given(record)
    return np.where(False if absent is None else absent, np.nan, record.quality.astype(np.float64))


def regraded(record: Record) -> Record:
    """With the grades shared anew, since other rows may show that they cannot be."""
    if not_given(record) is None:
        return record
    return with_grades(record, given_grades(record), binary=record.binary)


def filled(record: Record, *, early: Any, last: Any) -> Array:
    """The quality, with `last` where the full-input answer lacks a grade and `early` elsewhere."""
    assert record.quality is not None
    if record.ungraded is None:
        return record.quality
    grades = np.where(is_final(record), last, early).astype(record.quality.dtype)
    return np.where(record.ungraded, grades, record.quality)


def is_final(record: Record) -> Array:
    """The cells that are known to have the full-input answer's grade, and the padding."""
    ended = ~within(lengths_of(record) - 1, record.n_steps)
    if record.predictions is None or record._grades_differ:
        return ended
    return ended | (record.predictions == at_last_step(record.predictions, record.lengths)[:, None])


def marked_missing(quality: Array, ungraded: Array) -> Array:
    """Grades as `with_grades` takes them."""
    if ungraded.dtype != bool or ungraded.shape != quality.shape:
        raise ValueError(f"ungraded must hold booleans in the shape of quality, {quality.shape}.")
    return np.where(ungraded, np.float32("nan"), quality)


def as_graded(record: Record) -> Record:
    """Labels as the grades that give the same losses."""
    if record.labels is None or record.predictions is None:
        return record
    quality, ungraded = record.predictions == record.labels[:, None], None
    if record.unlabelled is not None:
        ungraded = np.broadcast_to(record.unlabelled[:, None], quality.shape)
        quality = np.where(ungraded, is_final(record), quality)
    return replaced(record, quality=quality, ungraded=ungraded, labels=None, unlabelled=None)


def unjudged(record: Record) -> Array:
    """The mask of the sequences that lack their label, or some grade."""
    if record.ungraded is not None:
        return np.asarray(record.ungraded.any(axis=1))
    return np.zeros(len(record), bool) if record.unlabelled is None else record.unlabelled


def n_unjudged(record: Record) -> int:
    return int(np.count_nonzero(unjudged(record)))


def are_selected(record: Record) -> bool:
    """Whether the known labels are no random sample, and so say nothing of the accuracy.

    A table cannot say that they were asked for, but then their answers change more than others.
    Where there are no answers, or too few labels to tell, they are taken to be selected.
    """
    if not (missing := unjudged(record)).any():
        return False
    if record._asked is not None or record.predictions is None:
        return record._asked is not None or bool(missing.mean() > FEW_MISSING)
    if missing.mean() > 0.5 and np.count_nonzero(~missing) < FEWEST_TO_TELL:
        return True
    missing = unjudged(sample := sample_rows(record, cells=_CELLS))
    return bool(missing.all()) or change_more(sample, ~missing)


def change_more(record: Record, chosen: Array) -> bool:
    """Whether the answers in this mask of rows clearly change more than those in the others."""
    if chosen.all() or not chosen.any():
        return False
    changes = (~is_final(record)).sum(axis=1) / lengths_of(record)
    error = changes.std() * np.sqrt(1 / chosen.sum() + 1 / (~chosen).sum())
    return bool(changes[chosen].mean() - changes[~chosen].mean() > SELECTED_SIGMAS * error)


def representative(record: Record) -> Array | slice | None:
    """The rows that show the accuracy. None if there are none."""
    if record.unlabelled is None and record.ungraded is None:
        return None if record.labels is None and record.quality is None else slice(None)
    known = ~unjudged(record)
    return known if known.any() and not are_selected(record) else None


def as_rows(rows: Any, n: int) -> Array:
    numbers = as_array(rows, "rows")
    if numbers.dtype == bool and numbers.shape == (n,):
        return np.flatnonzero(numbers)
    numbers = as_integers(numbers, "rows")
    if numbers.ndim != 1 or ((numbers < 0) | (numbers >= n)).any():
        raise ValueError(f"rows must list row numbers from 0 to {n - 1:,}, not {show(rows)}.")
    if len(np.unique(numbers)) < len(numbers):
        raise ValueError("rows names a row twice. Give each row one label.")
    return numbers


def merged_labels(record: Record, rows: Array, labels: list[Any]) -> Array:
    """The record's labels with these added, in the type that its answers have."""
    assert record.predictions is not None
    as_text, has_answers = is_text(record.predictions), not is_missing(record.predictions).all()
    old = Categories.of(np.full(len(record), "") if record.labels is None else record.labels)
    answers = Categories.of(record.predictions).values if as_text else []
    texts, spellings = set(answers), {key(answer): answer for answer in answers}
    stored = {steady(answer): answer for answer in answers}
    typed = Counter(map(fold, answers))
    respelt = {fold(answer): answer for answer in answers if typed[fold(answer)] == 1}

    def named(label: Any) -> Any:
        name = as_class(label)
        if isinstance(name, str) and (text := name.partition(TWIN_MARK)[0]) in texts:
            return text  # As votes name an object.
        if name in stored and name not in texts:
            return stored[name]  # As an earlier release named it.
        if isinstance(name, str) and isinstance(folded := fold(name), str) and folded in respelt:
            return respelt[folded]  # As a person types it: "Cat" for "cat".
        if not as_text and isinstance(text := key(name), str) and is_mark(text):
            return None
        if name is None or isinstance(name, str) == as_text or not has_answers:
            return name
        if as_text and any(isinstance(known, int | float) for known in spellings):
            return spellings.get(name, str(name))
        if not as_text and not isinstance(key(name), str):
            return key(name)
        kind = "text" if as_text else "numbers"
        raise ValueError(
            f"labels has {show(label)}, but the predictions are {kind}, which it can never equal. "
            "Name the classes in the same way in both."
        )

    new, codes = list(map(named, labels)), old.codes.copy()
    is_given = np.array([name is not None for name in new], bool)
    codes[rows[is_given]] = len(old.values) + np.flatnonzero(is_given)
    names = Categories.of([*map(as_class, old.values), *new])
    used, codes = np.unique(names.codes[codes], return_inverse=True)
    distinct = names.values
    return decode([distinct[code] for code in used], codes)
