"""What a `Coverage` prints."""

from __future__ import annotations

from typing import TYPE_CHECKING

from etcstat._text.claims import capitalised, claim_in_brief, risk_in_words
from etcstat._text.layout import plural, report

if TYPE_CHECKING:
    from etcstat.coverage import Coverage

MOST_STEPS_LISTED = 5


def coverage_in_words(result: Coverage) -> str:
    promise, interval = result.promise, result.interval
    further = f", with {plural(len(promise.also), 'further claim')}" * bool(promise.also)
    lines = {
        "Promise": f"{capitalised(_in_brief(result)[0])}{further}, broken in at most "
        f"{100 * promise.delta:.10g}% of calibrations.",
        "Violations": f"{result.violations:,}, or {result.violation_rate:.2%} "
        f"(95% interval {interval.low:.2%} to {interval.high:.2%}).",
        **_by_claim(result),
        "At steps": _steps(result),
        "Labels": f"{result.n_unlabelled:,} are missing from the population, so its true risks are "
        "unknown. Each counts as the worst that it could be, which can overstate the violations."
        if result.n_unlabelled
        else None,
        "Time used": f"{result.time_used:.1%} of the input.",
        "Verdict": f"{'Refuted' if result.refuted else 'Not refuted'} (p = {result.pvalue:.2g}).",
    }
    unit = plural(result.n, "group" if promise.grouped else "sequence")
    return report(f"Coverage of {plural(result.trials, 'calibration')} on {unit} each", lines)


def _in_brief(result: Coverage) -> list[str]:
    main, *others = result.promise.claims
    own = f"{main.control} control of the {risk_in_words(main)} at each rule's own alpha"
    return [own if result.own_alphas else claim_in_brief(main), *map(claim_in_brief, others)]


def _by_claim(result: Coverage) -> dict[str, str]:
    if not result.promise.also:
        return {}
    pairs = zip(_in_brief(result), result.violations_by_claim, strict=True)
    return {
        f"Claim {index}" if index else "Main": f"{count:,} broke {claim}."
        for index, (claim, count) in enumerate(pairs)
    }


def _steps(result: Coverage) -> str | None:
    steps, counts = result.violation_steps, result.violations_by_step
    commonest = sorted(steps, key=lambda step: -counts[step - 1])[:MOST_STEPS_LISTED]
    listed = ", ".join(f"{step} ({counts[step - 1]:,})" for step in sorted(commonest))
    n_more = len(steps) - len(commonest)
    return f"{listed}{f', and {n_more} more' * (n_more > 0)}." if listed else None
