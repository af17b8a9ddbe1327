"""Checks for data that can be read, but probably not as it was meant.

Each kind would certify a rule on losses that are not the true ones. On the way in, only what is
certainly wrong is refused, since to refuse a day's audits for their answers would bias the rest.
Any other check returns a sentence, or None, and one warning holds all the sentences. A calibration
has the evidence, and refuses the plainest of them.
"""

import re
from collections import Counter
from typing import Any

import numpy as np

from etcstat._base.arrays import Array, at_last_step, show, within
from etcstat._base.checks import DataWarning, GuaranteeWarning, warn
from etcstat._checks.census import ClassCensus, may_be_two, misspelt_pairs
from etcstat._checks.frames import check_frames
from etcstat._checks.padding import check_failed_calls, check_last_step, check_padding
from etcstat._checks.repeats import check_repeats
from etcstat._data.labels import are_selected, given_grades, unjudged
from etcstat._data.names import Categories, blank_of, is_missing, is_text, key
from etcstat._data.record import (
    ENOUGH_ROWS,
    SAMPLED_ROWS,
    Record,
    sample_rows,
    select_rows,
    whole_cost,
)
from etcstat._data.spelling import PLACEHOLDERS, fold

_FEWEST_STRAYS, _FEWEST_SELECTED = 4, 30
_CELLS = 20_000  # For the checks that read every step.
_SIGMAS = 3
_FEWEST_CHANGES = 30  # Of answers, of which some would change a true grade.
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
        _refuse_other_type(sample)
    except ValueError as error:
        if refuse:
            raise
        finding: str | None = str(error)
    else:
        finding = _plain_fault(sample) or check_failed_calls(sample) or _check_outcomes(sample)
    # Each finding may be the cause of those after it.
    findings = [finding or known or _check_first_step(sample)]
    findings += [_check_marks(sample), _check_names(record)]
    repeats = check_repeats(sample, len(record))
    if (repeats or any(findings)) and len(sample) < len(record):
        findings.append(f"Where a count is of fewer than {len(record):,} rows, it is of a sample.")
    if repeats or any(findings):
        warn(
            "\n".join(filter(None, [repeats, *findings])),
            GuaranteeWarning if repeats else DataWarning,
        )


def refuse_misread(record: Record, *, reads_grades: bool) -> None:
    """Before a calibration. `reads_grades` says whether any claim's loss depends on a quality."""
    sample = sample_rows(record)
    finding = _plain_fault(sample)
    if finding is None and reads_grades:
        finding = _check_presumed_quality(sample)
    if finding is not None:
        raise ValueError(finding)


def _plain_fault(record: Record) -> str | None:
    if finding := check_last_step(record) or check_padding(record):
        return finding
    if record.quality is not None:
        return None
    return _check_continuous(sample_rows(record, cells=_CELLS)) or _check_matching(record)


def _check_outcomes(record: Record) -> str | None:
    return _check_answers(record) if record.quality is None else _check_quality(record)


def inspect_labels(record: Record) -> None:
    """Check labels that have just been added. They took work, so none is refused."""
    census = ClassCensus()
    census.count(record)
    if finding := census.finding() or _check_selected_labels(record) or _check_marks(record):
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


def _check_presumed_quality(record: Record) -> str | None:
    """A column of that name may describe the input, and then no sequence could lose."""
    if not record._presumed_quality or record.quality is None or record.predictions is None:
        return None
    grades = np.where(_inside(record), given_grades(record), np.nan)
    if (np.fmin.reduce(grades, axis=1) < np.fmax.reduce(grades, axis=1)).any():
        return None
    is_graded = ~np.isnan(grades)
    graded_answers = record.predictions[np.arange(len(record)), is_graded.argmax(axis=1)]
    n_changed = ((record.predictions != graded_answers[:, None]) & is_graded).any(axis=1).sum()
    if n_changed < _FEWEST_CHANGES:
        return None
    return (
        f"The answer changes in {n_changed:,} of {len(record):,} sequences, but the quality never "
        "does, so none could lose. If it does not grade the answers, read the data with "
        "columns={'quality': None}. If it does, say so with columns={'quality': 'quality'}."
    )


def _check_first_step(record: Record) -> str | None:
    """A copy of the last step, as from a library that reads "0 trees" as all of them."""
    outcomes = record.quality if record.predictions is None else record.predictions
    if outcomes is None or record.n_steps < 3:
        return None
    final = at_last_step(outcomes, record.lengths)
    score = at_last_step(record.confidence, record.lengths)
    is_copy = (record.confidence[:, 0] == score) | (score == -np.inf)
    is_copy &= outcomes[:, 0] == final
    n_later = np.count_nonzero((outcomes[:, 1] != final) & _inside(record)[:, 1])
    if not is_copy.all() or n_later < ENOUGH_ROWS:
        return None
    return (
        f"Step 1 equals the last step in all {len(record):,} sequences, though step 2 differs from "
        f"it in {n_later:,}. If step 1 ran the whole model, as some libraries do for 0 trees or "
        "layers, stopping there saves nothing. Leave that step out."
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
    if record.labels is None:
        return _spelling_between_steps(few)
    census = ClassCensus()
    census.count(record)
    if is_missing(record.labels).all() and len(record) >= ENOUGH_ROWS and record._asked is None:
        return (
            f"labels is missing in all {len(record):,} rows, so calibration would count every "
            "change of answer as a loss. To promise only few changes, leave the argument out."
        )
    finding = census.finding() or _check_selected_labels(record)
    return finding or _spelling_between_steps(few)


def _refuse_other_type(record: Record) -> None:
    predictions, labels = record.predictions, record.labels
    if predictions is not None and labels is not None and is_text(predictions) != is_text(labels):
        raise ValueError(
            f"predictions ({_some(predictions[:, 0])}) can never equal labels ({_some(labels)}): "
            "one is text and the other is not. Convert them to one type."
        )


def _check_matching(record: Record) -> str | None:
    """Labels that are spelt unlike the answers, or that name other classes altogether."""
    predictions, labels = record.predictions, record.labels
    if predictions is None or labels is None:
        return None
    census = ClassCensus()
    census.count(record)
    if finding := census.spelling(least=max(2, round(_STRAY_SPELLINGS * len(record)))):
        return finding
    if census.right or census.labels.total() < ENOUGH_ROWS or len(census.labels) < 2:
        return None
    answers = predictions[~is_missing(predictions)]
    if not len(answers) or not set(labels.tolist()).isdisjoint(answers.tolist()):
        return None
    return (
        f"predictions ({_some(answers)}) and labels ({_some(labels)}) have no class in common. "
        "Name the classes in the same way in both. If the model is really never right, grade the "
        "answers yourself and use Traces.from_quality."
    )


def _check_marks(record: Record) -> str | None:
    """A mark that counts as missing, although the model gives it too."""
    if record._marked_labels is None or record.predictions is None:
        return None
    final = set(at_last_step(record.predictions, record.lengths).tolist())
    answers = {fold(str(answer)) for answer in final}
    for mark, count in Counter(record._marked_labels.tolist()).most_common():
        if mark and fold(mark) in answers:
            return (
                f"labels has {show(mark)} in {count:,} of {len(record):,} rows. It counts as "
                "missing, since the model gives that answer in no more than half of them. If it is "
                "a class, pass marks=False. If not, put None in its place."
            )
    return None


def _check_continuous(record: Record) -> str | None:
    """Estimates or scores in place of classes. A few fractions are just wrong answers."""
    predictions, labels = record.predictions, record.labels
    if predictions is None or predictions.dtype.kind != "f":
        return None
    final = at_last_step(predictions, record.lengths)
    rows = _is_fraction(final)
    if rows.sum() < ENOUGH_ROWS or rows.mean() <= 0.25:
        return None
    if len(np.unique(predictions[rows])) <= min(ENOUGH_ROWS, predictions[rows].size / 5):
        return None
    if labels is not None and np.mean(final[rows] == labels[rows]) >= 0.1:
        return None
    moves = (predictions[:, 1:] != predictions[:, :-1])[_inside(record)[:, 1:] & rows[:, None]]
    never_settles = moves.sum() > 0.7 * moves.size
    others_are_whole = not _is_fraction(record.confidence[:, 0] if labels is None else labels).any()
    if not (never_settles or (rows.mean() > 0.5 and others_are_whole)):
        return None
    return (
        f"predictions holds continuous values such as {final[rows][0]:g}, but must hold the "
        "predicted class at each step. Are confidence and predictions swapped? For regression, use "
        "Traces.from_quality(confidence, 1 - np.minimum(abs(error) / cap, 1)). If they are "
        "classes, pass them and the labels as text."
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
