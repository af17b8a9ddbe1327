"""Checks for data that can be read, but probably not as it was meant.

Each kind would certify a rule on losses that are not the true ones. What is certainly wrong is
refused. Any other check returns a sentence, or None, and one warning holds all the sentences.
"""

import re
from collections import Counter
from typing import Any

import numpy as np

from etcstat._base.arrays import Array, at_last_step, show, within
from etcstat._base.checks import DataWarning, GuaranteeWarning, warn
from etcstat._checks.census import ClassCensus, may_be_two, misspelt_pairs
from etcstat._checks.frames import check_frames
from etcstat._checks.padding import check_padding
from etcstat._checks.repeats import check_repeats
from etcstat._data.labels import are_selected, unjudged
from etcstat._data.names import Categories, blank_of, is_missing, is_text, key
from etcstat._data.record import (
    ENOUGH_ROWS,
    SAMPLED_ROWS,
    Record,
    sample_rows,
    select_rows,
    whole_cost,
)
from etcstat._data.spelling import PLACEHOLDERS

_FEWEST_STRAYS, _FEWEST_SELECTED = 4, 30
_CELLS = 20_000  # For the checks that read every step.
_SIGMAS = 3
_STRAY_SPELLINGS = 0.01  # Of the rows. Fewer may be real differences between open answers.
_MARKER = re.compile(r"[\[<][a-z_ ]+[]>]|n/a|invalid|error|failed|no[ _]?answer", re.IGNORECASE)

_RUNS, _RUN_ROWS = 40, 50  # Of neighbouring rows, in which names are compared.


def inspect(
    record: Record, arguments: dict[str, Any], known: str | None = None, *, refuse: bool = True
) -> None:
    """Check a new record, and the `arguments` that it was made from, by name.

    `known` is a finding that the caller has made from what the record no longer shows.
    """
    check_frames(arguments)
    sample = sample_rows(record)
    try:
        _refuse_free(record)
        outcomes = _check_answers(sample) if record.quality is None else _check_quality(sample)
    except ValueError as error:
        if refuse:
            raise
        outcomes = str(error)
    # Each of the first three may be the cause of those after it.
    findings = [check_padding(sample) or outcomes or known, _check_names(record)]
    repeats = check_repeats(sample, len(record))
    if (repeats or any(findings)) and len(sample) < len(record):
        findings.append(f"Where a count is of fewer than {len(record):,} rows, it is of a sample.")
    if repeats or any(findings):
        warn(
            "\n".join(filter(None, [repeats, *findings])),
            GuaranteeWarning if repeats else DataWarning,
        )


def inspect_labels(record: Record) -> None:
    """Check labels that have just been added. They took work, so none is refused."""
    census = ClassCensus()
    census.count(record)
    if finding := census.finding() or _check_selected_labels(record):
        warn(finding, DataWarning)


def _check_selected_labels(record: Record) -> str | None:
    """The hardest rows show no accuracy, but their labels are still mostly among their answers."""
    if record.labels is None or not are_selected(record):
        return None
    judged = sample_rows(select_rows(record, ~unjudged(record)), cells=_CELLS)
    answers, labels, others = judged.predictions, judged.labels, sample_rows(record).predictions
    if answers is None or labels is None or others is None or not len(labels):
        return None
    predicted = {*Categories.of(others).values, *Categories.of(answers).values}
    for label, count in (counts := Counter(labels.tolist())).most_common():
        is_common = count >= max(_FEWEST_STRAYS, 0.1 * len(labels))
        if label not in predicted and is_common:
            return (
                f"labels has {show(label)} in {count:,} of {len(labels):,} labelled rows, but no "
                "answer is ever that, so those rows cannot lose. Name each class as the model "
                "does, and give None for a row that cannot be judged."
            )
    # With one common class, or with open answers, true labels may look no better than others.
    is_varied = len(labels) >= 3 * max(counts.values()) and 2 * len(counts) >= len(predicted)
    if len(labels) < _FEWEST_SELECTED or not is_varied:
        return None
    own, *swapped = (
        ((answers == np.roll(labels, shift)[:, None]) & _inside(judged)).any(axis=1).mean()
        for shift in range(10)
    )
    if (chance := np.mean(swapped)) < 0.7 and own < chance + 0.1 * (1 - chance):
        return (
            f"Only {own:.0%} of the labels are among their own sequence's answers, as if they were "
            "of other rows, which hides losses. Check their order, and how classes are numbered."
        )
    return None


def _refuse_free(record: Record) -> None:
    if record.cost is None or whole_cost(record, np.arange(len(record))).any():
        return
    if record.probe_cost is None:
        raise ValueError("cost is 0 everywhere. Leave it out to count each step alike.")
    raise ValueError(
        "probe_cost is 0 at the last step, and so is cost, so there is nothing to save. Pass the "
        "last step's price too."
    )


def _check_quality(record: Record) -> str | None:
    """A quality that is upside down, or that belongs to other rows than the predictions do."""
    if are_selected(record):
        return None
    record = sample_rows(select_rows(record, ~unjudged(record)), cells=_CELLS)
    if (quality := record.quality) is None or len(record) < ENOUGH_ROWS:
        return None
    first, final = quality[:, 0].astype(float), at_last_step(quality, record.lengths)
    fall = first - 2 * final
    if fall.mean() > _SIGMAS * fall.std() / np.sqrt(len(fall)):
        return (
            f"quality has a mean of {first.mean():.2g} at the first step, and only "
            f"{final.mean():.2g} at the last. It must be higher where the answer is better: for "
            "errors, pass 1 - quality. If the last steps are padding, pass lengths=."
        )
    if record.predictions is None or not record.binary:
        return None
    regraded = (quality[:, 1:] != quality[:, :-1]) & _inside(record)[:, 1:]
    changed = (record.predictions[:, 1:] != record.predictions[:, :-1]) & _inside(record)[:, 1:]
    n_odd = np.count_nonzero(regraded & ~changed & ~is_missing(record.predictions[:, 1:]))
    if 2 * changed.sum() > n_odd > max(ENOUGH_ROWS, 0.6 * regraded.sum()):
        return (
            f"quality changes {regraded.sum():,} times from step to step in {len(record):,} "
            f"sequences, and {n_odd:,} times the prediction stays the same. Check that both have "
            "their rows in one order, or a certificate would be false."
        )
    return None


def check_markers(record: Record) -> str | None:
    """Votes that are won by the mark of a failed sample, which would better be no vote."""
    record = sample_rows(record)
    assert record.predictions is not None
    winners = Counter(at_last_step(record.predictions, record.lengths).tolist())
    labels = set() if record.labels is None else set(record.labels.tolist())
    del winners[blank_of(record.predictions)]
    for answer, count in winners.most_common():
        if count < max(ENOUGH_ROWS / 2, 0.05 * len(record)):
            break
        is_never_right = len(labels) > 1 and record.unlabelled is None and count >= ENOUGH_ROWS
        if answer not in labels and (is_never_right or _MARKER.fullmatch(str(answer))):
            return (
                f"answers has {show(answer)} as the winner in {count:,} of {len(record):,} "
                "sequences, and it is never a label. If it marks a sample without an answer, put "
                "None in its place, which is no vote."
            )
    return None


def _check_answers(record: Record) -> str | None:
    if record.predictions is None:
        return None
    few = sample_rows(record, cells=_CELLS)
    _refuse_continuous(few)
    if record.labels is None:
        return _spelling_between_steps(few)
    if is_text(record.predictions) != is_text(record.labels):
        raise ValueError(
            f"predictions ({_some(record.predictions[:, 0])}) can never equal labels "
            f"({_some(record.labels)}): one is text and the other is not. Convert them to one type."
        )
    census = ClassCensus()
    census.count(record)
    if finding := census.spelling(least=max(2, round(_STRAY_SPELLINGS * len(record)))):
        raise ValueError(finding)
    if not census.right:
        if census.misspelt.total() > 1 and (finding := census.finding()):
            raise ValueError(finding)
        if census.labels.total() >= ENOUGH_ROWS and len(census.labels) > 1:
            _refuse_other_classes(record.predictions, record.labels)
    if is_missing(record.labels).all() and len(record) >= ENOUGH_ROWS and record._asked is None:
        return (
            f"labels is missing in all {len(record):,} rows, so calibration would count every "
            "change of answer as a loss. To promise only few changes, leave the argument out."
        )
    return census.finding() or _check_selected_labels(record) or _spelling_between_steps(few)


def _refuse_continuous(record: Record) -> None:
    """Estimates or scores in place of classes. A few fractions are just wrong answers."""
    predictions, labels = record.predictions, record.labels
    if predictions is None or predictions.dtype.kind != "f":
        return
    final = at_last_step(predictions, record.lengths)
    rows = _is_fraction(final)
    many = rows.sum() >= ENOUGH_ROWS
    if rows.sum() < 2 or rows.mean() <= (0.25 if many else 0.5):
        return
    if len(np.unique(predictions[rows])) <= min(ENOUGH_ROWS, predictions[rows].size / 5):
        return
    if labels is not None and np.mean(final[rows] == labels[rows]) >= 0.1:
        return
    moves = (predictions[:, 1:] != predictions[:, :-1])[_inside(record)[:, 1:] & rows[:, None]]
    never_settles = moves.sum() > 0.7 * moves.size
    others_are_whole = not _is_fraction(record.confidence[:, 0] if labels is None else labels).any()
    if never_settles or (many and rows.mean() > 0.5 and others_are_whole):
        raise ValueError(
            f"predictions holds continuous values such as {final[rows][0]:g}, but must hold the "
            "predicted class at each step. Are confidence and predictions swapped? For "
            "regression, use Traces.from_quality(confidence, 1 - np.minimum(abs(error) / cap, 1))."
        )


def _refuse_other_classes(predictions: Array, labels: Array) -> None:
    answers = predictions[~is_missing(predictions)]
    if len(answers) and set(labels.tolist()).isdisjoint(answers.tolist()):
        raise ValueError(
            f"predictions ({_some(answers)}) and labels ({_some(labels)}) have no class in "
            "common. Name the classes in the same way in both."
        )


def _spelling_between_steps(record: Record) -> str | None:
    predictions = record.predictions
    if predictions is None or not is_text(predictions):
        return None
    final = at_last_step(predictions, record.lengths)
    rows, steps = np.nonzero((predictions != final[:, None]) & _inside(record))
    for (early, last), count in misspelt_pairs(predictions[rows, steps], final[rows]).most_common():
        if not (may_be_two(early, last) and early in final):
            return (
                f"predictions has {show(early)} before a final {show(last)} at {count:,} steps of "
                f"{len(record):,} sequences, which counts as a change of answer. If they are one "
                "class, spell it in one way."
            )
    return None


def _inside(record: Record) -> Array:
    if record.lengths is None:
        return np.ones(record.confidence.shape, bool)
    return within(record.lengths, record.n_steps)


def _is_fraction(values: Array) -> Array:
    return values != np.floor(values) if values.dtype.kind == "f" else np.zeros(len(values), bool)


def _some(values: Array) -> str:
    classes = np.unique(values[~is_missing(values)]).tolist()
    return ", ".join(map(show, classes[:4])) + (", ..." if len(classes) > 4 else "")


def _check_names(record: Record) -> str | None:
    """One group or cohort split by its spelling, or many groups joined by a placeholder."""
    for argument, column in ("groups", record.groups), ("cohorts", record.cohorts):
        if column is None:
            continue
        names = _sample_runs(column)
        counts = Counter((names if is_text(names) else names[names < 0]).tolist())
        spellings: dict[Any, Any] = {}
        for name, count in counts.items():
            folded = key(name.casefold(), among_text=True) if isinstance(name, str) else name
            if (other := spellings.setdefault(folded, name)) != name:
                return (
                    f"{argument} has {show(other)} in {counts[other]:,} and {show(name)} in "
                    f"{count:,} of {len(names):,} rows, which results list as two {argument}. If "
                    "they are one, spell it in one way."
                )
        # Among cohorts, "unknown" is a fair name. Among negative numbers, so is -1.
        if argument == "groups" and (is_text(names) or len(counts) == 1):
            for name in map(spellings.get, spellings.keys() & PLACEHOLDERS):
                if counts[name] > 1:
                    return (
                        f"groups has {show(name)} in {counts[name]:,} of {len(names):,} rows, "
                        "which count as one group. If it means that the group is unknown, fill in "
                        "the true groups."
                    )
    return None


def _sample_runs(column: Array) -> Array:
    """Runs of neighbours, since the rows of a group usually lie together."""
    if len(column) <= 2 * SAMPLED_ROWS:
        return column
    starts = np.linspace(0, len(column) - _RUN_ROWS, _RUNS, dtype=int)
    return column[(starts[:, None] + np.arange(_RUN_ROWS)).ravel()]
