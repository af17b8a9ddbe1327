"""Checks for data that can be read, but probably not as it was meant.

Each kind would certify a rule on losses that are not the true ones. What is certainly wrong is
refused. Any other check returns a sentence, or None, and one warning holds all the sentences.
"""

from typing import Any

from etcstat._base.checks import warn
from etcstat._base.record import Record
from etcstat._data.suspect.answers import check_answers
from etcstat._data.suspect.census import ClassCensus
from etcstat._data.suspect.frames import check_columns, check_indexes
from etcstat._data.suspect.independence import check_names, check_repeats
from etcstat._data.suspect.padding import check_padding
from etcstat._data.suspect.sample import sample_rows

__all__ = ["ClassCensus", "inspect"]


def inspect(record: Record, arguments: dict[str, Any], known: str | None = None) -> None:
    """Check a new record, and the `arguments` that it was made from, by name.

    `known` is a finding that the caller has made from what the record no longer shows.
    """
    sample = sample_rows(record)
    padding, answers = check_padding(sample), check_answers(sample)
    of_rows = [
        padding or answers or known,  # Padding spoils the final answers too.
        check_repeats(sample, len(record)),
        check_names(record),
    ]
    findings = [check_columns(arguments), check_indexes(arguments), *of_rows]
    if any(of_rows) and len(sample) < len(record):
        findings.append(f"Where a count is of fewer than {len(record):,} rows, it is of a sample.")
    if any(findings):
        warn("\n".join(filter(None, findings)))
