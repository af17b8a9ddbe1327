"""A study of coverage in words."""

from collections.abc import Mapping

import numpy as np

from etcstat._base.arrays import Array
from etcstat._guarantee.promise import Promise
from etcstat._measure.estimates import Interval
from etcstat._text.layout import percent, plural
from etcstat._text.promises import capitalised, claim_in_brief, risk_in_words

MOST_STEPS_LISTED = 5


def study_title(trials: int, n: int, promise: Promise, sampler: str | None) -> str:
    samples = f"{plural(n, 'group' if promise.grouped else 'sequence')} each"
    if sampler is not None:  # It decides how many rows there are.
        samples = f"the rows from {sampler}, at n = {n:,}"
    return f"Coverage of {plural(trials, 'calibration')} on {samples}"


def studied(promise: Promise, *, own_alphas: bool, in_expectation: bool) -> str:
    further = f", with {plural(len(promise.also), 'further claim')}" if promise.also else ""
    how = f"broken in at most {percent(promise.delta)} of calibrations"
    how = "in expectation over calibrations" if in_expectation else how
    return f"{capitalised(_in_brief(promise, own_alphas)[0])}{further}, {how}."


def mean_risk(mean: float, error: float, promise: Promise) -> str:
    spread = "" if np.isnan(error) else f" (standard error {error:.2g})"
    where = (
        "at each rule's worst step" if promise.control == "conditional" else "over all sequences"
    )
    return f"{mean:.4f} {where}{spread}."


def reference(size: int | None, certain: float, possible: float, error: float | None) -> str | None:
    if size is None:
        return None
    text = (
        f"The true risks are estimated on {plural(size, 'sequence')}. A violation is certain in "
        f"{certain:.2%} of the trials, and possible in {possible:.2%}."
    )
    if error is None:
        return text
    return f"{text} An excess below {error:.2g} is not certain, for the median rule that stops."


def verdict(pvalue: float, *, refuted: bool, inconclusive: bool) -> str:
    if inconclusive:
        return (
            f"Inconclusive (p = {pvalue:.2g}). The estimated risks would refute the promise, but "
            "the reference is too small to be sure of them."
        )
    return f"{'Refuted' if refuted else 'Not refuted'} (p = {pvalue:.2g})."


def settings(method: str, test: str | None, options: Mapping[str, str], seed: int | None) -> str:
    named = {"Method": method, "test": test, **options, "seed": seed}
    return ", ".join(f"{name} {value}" for name, value in named.items() if value is not None) + "."


def mean_time(mean: float, error: float, never_stops: float) -> str:
    spread = "" if np.isnan(error) else f" (standard error {100 * error:.2g} points)"
    idle = f"; {never_stops:.1%} of the rules never stop early" if never_stops else ""
    return f"{mean:.1%} of the input{spread}{idle}."


def too_few_trials(needed: int) -> str:
    return f"These trials are too few to refute anything: that takes {needed}, if all are broken."


def broken_on_purpose(*, shifted: bool, sampled: bool, exact: bool) -> str | None:
    if shifted and not exact:  # The target may be only a reference sample of the user's.
        return "The risks are those of target, which the promise covers only if it is drawn alike."
    causes = ["the risks are those of another population"] if shifted else []
    causes += (
        ["your sampler drew the rows, so they need not be independent draws"] if sampled else []
    )
    if not causes:
        return None
    return f"This study broke an assumption of the promise on purpose: {' and '.join(causes)}."


def violations(count: int, rate: float, interval: Interval[float]) -> str:
    return f"{count:,}, or {rate:.2%} (95% interval {interval.low:.2%} to {interval.high:.2%})."


def violations_by_claim(counts: Array, promise: Promise, *, own_alphas: bool) -> dict[str, str]:
    if not promise.also:
        return {}
    pairs = zip(_in_brief(promise, own_alphas), counts, strict=True)
    return {
        f"Claim {index}" if index else "Main": f"{count:,} broke {claim}."
        for index, (claim, count) in enumerate(pairs)
    }


def violations_by_step(counts: Array) -> str | None:
    steps = np.flatnonzero(counts) + 1
    commonest = sorted(steps, key=lambda step: -counts[step - 1])[:MOST_STEPS_LISTED]
    listed = ", ".join(f"{step} ({counts[step - 1]:,})" for step in sorted(commonest))
    n_hidden = len(steps) - len(commonest)
    more = f", and {n_hidden} more" if n_hidden else ""
    return f"{listed}{more}." if listed else None


def unlabelled_population(count: int) -> str | None:
    if not count:
        return None
    return (
        f"{count:,} are missing from the population, so its true risks are unknown. Each counts "
        "as the worst that it could be, which can overstate the violations."
    )


def _in_brief(promise: Promise, own_alphas: bool) -> list[str]:
    main, *others = promise.claims
    own = f"{main.control} control of the {risk_in_words(main)} at each rule's own alpha"
    return [own if own_alphas else claim_in_brief(main), *map(claim_in_brief, others)]
