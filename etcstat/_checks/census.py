"""A tally of answers and labels, and the clerical faults that it shows.

A sequence can only lose an answer that the full input gets right. So each label that fails to
match for a clerical reason hides a loss, and enough of them let every rule pass.
"""

from __future__ import annotations

import math
from collections import Counter
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from etcstat._base.arrays import Array, at_last_step, show
from etcstat._base.checks import DataWarning, check_count, check_flag, warn
from etcstat._data.labels import are_selected
from etcstat._data.names import blank_of, is_text
from etcstat._data.record import ENOUGH_ROWS, Record, sample_rows
from etcstat._data.spelling import fold, is_filler

MAX_CLASSES = 500
MAX_CHARACTERS = 100
ENOUGH_OVER_BATCHES = 100  # Rows. Looking after every batch gives bad luck more chances.
ENOUGH_TO_REFUSE = 10  # Of differences that may be real, such as "c" for "C".


@dataclass
class ClassCensus:
    """How often each class was the label and the full-input answer, over many batches.

    `Traces` checks its own rows, but ten rows cannot show that a label is never predicted. A
    monitor keeps one census, calls ``census.update(traces)`` with each batch, and stores
    ``census.to_dict()`` in its file. An older file starts from ``ClassCensus()``. The census warns
    at most once in its life, never refuses, and keeps only the commonest classes.
    """

    rows: int = 0  # With a label.
    right: int = 0
    labels: Counter[Any] = field(default_factory=Counter)
    answers: Counter[Any] = field(default_factory=Counter)
    misspelt: Counter[tuple[str, str]] = field(default_factory=Counter)  # By (label, answer).
    warned: bool = False

    def update(self, record: Record, *, are_late: bool = False) -> None:
        """Count one more batch, and warn if all the batches so far look misread.

        Labels that come late are mostly of the hardest rows, so they show no accuracy.
        """
        if self.warned:
            return
        self.count(sample_rows(record), are_late=are_late)
        self._forget_rare_classes()
        if finding := self.finding(ENOUGH_OVER_BATCHES):
            self.warned = True
            warn(f"Over the batches so far, {finding}", DataWarning)

    def count(self, record: Record, *, are_late: bool = False) -> None:
        if record.predictions is None or record.labels is None:
            return
        known = slice(None) if record.unlabelled is None else ~record.unlabelled
        final, labels = at_last_step(record.predictions, record.lengths), record.labels[known]
        if not len(labels):
            return
        final = final[known]
        wrong = final != labels
        # On the hardest rows, answers look like guesses.
        if not (are_late or are_selected(record)):
            self.rows += len(labels)
            self.right += len(labels) - int(np.count_nonzero(wrong))
        self.labels.update(_tally(labels))
        self.answers.update(_tally(final))
        if is_text(labels):
            self.misspelt.update(misspelt_pairs(labels[wrong], final[wrong]))
        elif labels.dtype.kind == final.dtype.kind == "f":
            self.misspelt.update(_rounded_pairs(labels[wrong], final[wrong]))

    def finding(self, enough: int = ENOUGH_ROWS) -> str | None:
        """The likeliest fault, as a sentence. It takes `enough` rows to show more than spelling."""
        if self.rows < enough:
            return self.spelling()
        spelling = self.spelling()
        other = self._unmatched_label(enough) or self._like_guessing(enough)
        explains_much = 10 * self.misspelt.total() > self.rows - self.right
        return (spelling or other) if explains_much else (other or spelling)

    def to_dict(self) -> dict[str, Any]:
        return vars(self) | {
            "labels": [list(item) for item in self.labels.items()],
            "answers": [list(item) for item in self.answers.items()],
            "misspelt": [[*pair, count] for pair, count in self.misspelt.items()],
        }

    @classmethod
    def from_dict(cls, fields: dict[str, Any]) -> ClassCensus:
        """Damaged fields raise KeyError, TypeError or ValueError, which `files.reading` words."""

        def counted(items: Any) -> Counter[Any]:
            return Counter({key: check_count(count, "a class's count") for key, count in items})

        return cls(
            check_count(fields["rows"], "rows", least=0),
            check_count(fields["right"], "right", least=0),
            counted(fields["labels"]),
            counted(fields["answers"]),
            counted(((str(a), str(b)), count) for a, b, count in fields["misspelt"]),
            check_flag(fields["warned"], "warned"),
        )

    def _forget_rare_classes(self) -> None:
        # From both tallies at once, so that no class seems to be on one side only.
        if len(self.labels) + len(self.answers) > 2 * MAX_CLASSES:
            for rare, _ in (self.labels + self.answers).most_common()[MAX_CLASSES // 2 :]:
                del self.labels[rare], self.answers[rare]
        if len(self.misspelt) > MAX_CLASSES:
            self.misspelt = Counter(dict(self.misspelt.most_common(MAX_CLASSES)))

    def spelling(self, least: int = 1) -> str | None:
        """If at least so many labels differ from their answers only in spelling.

        With a `least` above 1, differences that may be real count only if there are many.
        """
        pairs = Counter({pair: n for pair, n in self.misspelt.items() if not self._are_two(*pair)})
        n_plain = sum(n for pair, n in pairs.items() if not may_be_two(*pair))
        are_few = least > 1 and n_plain < least and pairs.total() < ENOUGH_TO_REFUSE
        if pairs.total() < least or are_few:
            return None
        (label, answer), _ = pairs.most_common(1)[0]
        n_labelled = max(self.rows, self.labels.total())
        return (
            f"labels has {show(label)} where predictions has {show(answer)}. Such a difference in "
            f"spelling makes {pairs.total():,} of {n_labelled:,} full-input answers wrong, which "
            "hides their losses. Spell each class in the same way in both. If spelling counts, "
            "grade the answers yourself and use Traces.from_quality."
        )

    def _are_two(self, label: str, answer: str) -> bool:
        """A small sample lacks many a letter, but shows whether both sides use both cases."""
        if not may_be_two(label, answer):
            return False
        if label.isalpha():
            return _has_both_cases(self.labels) and _has_both_cases(self.answers)
        return label in self.answers and answer in self.labels

    def _unmatched_label(self, enough: int) -> str | None:
        """A model may never find a rare class, so a rare label must give another sign too."""
        renamed = self._answer_that_is_no_label()
        common = max(enough, (0.1 if renamed is None else 0.01) * self.rows)
        for label, count in self.labels.most_common():
            if count < 3:
                break
            predicted = self.answers[label]
            if (count >= common and not predicted) or (
                count > 20 * predicted and is_filler(label, {*self.labels, *self.answers})
            ):
                cure = (
                    "If it means that the label is missing, put None or NaN in its place"
                    if renamed is None
                    else f"And predictions often ends in {show(renamed)}, which is never a label. "
                    "Name each class in the same way in both"
                )
                return (
                    f"labels has {show(label)} in {count:,} of {self.rows:,} rows, but it is "
                    f"{'almost ' if predicted else ''}never the final prediction, so those rows "
                    f"cannot lose. {cure}, or a certificate would be false."
                )
        return None

    def _answer_that_is_no_label(self) -> Any:
        least = max(ENOUGH_ROWS / 2, 0.01 * self.rows)
        common = (answer for answer, count in self.answers.most_common() if count >= least)
        return next((answer for answer in common if answer not in self.labels), None)

    def _like_guessing(self, enough: int) -> str | None:
        accuracy = self.right / self.rows
        chance = sum(n * self.answers[label] for label, n in self.labels.items()) / self.rows**2
        # The lead over guessing that shuffled labels could show by luck.
        luck = min(max(2 / math.sqrt(self.rows), 0.05), 0.2) * (1 - chance)
        # Where guessing is mostly right, an honest model leads it by little.
        misses_needed = enough / 2 if chance < 0.6 else 2 * enough
        could_tell = len(self.labels) > 1 and (1 - chance) * self.rows >= misses_needed
        if not could_tell or accuracy >= chance + luck:
            return None
        return (
            f"labels equals the full-input answer in {accuracy:.1%} of {self.rows:,} rows, and "
            f"guessing would give an accuracy of {chance:.1%}. Check that labels and predictions "
            "are in the same order and name the classes in the same way: with misaligned labels, "
            "a certificate would be false. For numeric estimates, use Traces.from_quality."
        )


def may_be_two(first: str, second: str) -> bool:
    """Like "c" and "C" in handwriting, or the versions 3.1 and 3.10, if both are in real use."""
    return len(first) == len(second) == 1 or not isinstance(fold(first), str)


def _has_both_cases(classes: Counter[Any]) -> bool:
    letters = [name for name in classes if isinstance(name, str) and len(name) == 1]
    return any(map(str.islower, letters)) and any(map(str.isupper, letters))


def misspelt_pairs(first: Array, second: Array) -> Counter[tuple[str, str]]:
    """Of pairs of unequal texts, those that differ only in spelling."""
    pairs = Counter(zip(first.tolist(), second.tolist(), strict=True))
    folded = {text: fold(text) for text in set().union(*pairs)}
    return Counter(
        {
            (a[:MAX_CHARACTERS], b[:MAX_CHARACTERS]): count
            for (a, b), count in pairs.items()
            if a and b and folded[a] == folded[b]
        }
    )


def _rounded_pairs(first: Array, second: Array) -> Counter[tuple[str, str]]:
    """Of pairs of unequal floats, the fractions that differ only by rounding, as 0.1 in float32."""
    close = (first != np.floor(first)) & np.isclose(first, second, rtol=2e-7, atol=0)
    pairs = zip(first[close].tolist(), second[close].tolist(), strict=True)
    return Counter((repr(a), repr(b)) for a, b in pairs)


def _tally(classes: Array) -> Counter[Any]:
    """The known classes, in a form that is small and that JSON can hold."""
    if is_text(classes):
        tally = Counter(classes.tolist())
        for text in [text for text in tally if len(text) > MAX_CHARACTERS]:
            tally[text[:MAX_CHARACTERS]] += tally.pop(text)
    else:
        values, counts = np.unique(classes, return_counts=True)
        tally = Counter(dict(zip(values.tolist(), counts.tolist(), strict=True)))
    del tally[blank_of(classes)], tally[math.inf]
    return tally
