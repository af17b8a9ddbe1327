"""A monitor in words."""

from collections.abc import Sequence

from etcstat._guarantee.promise import Claim
from etcstat._guarantee.wealth import Alarm, Ledger
from etcstat._text.claims import capitalised, claim_in_brief, members_in_words, risk_in_words
from etcstat._text.layout import plural, report


def describe(ledger: Ledger, claims: Sequence[Claim], level: float, *, open_ended: bool) -> str:
    main, *others = (capitalised(claim_in_brief(claim)) for claim in claims)
    further = f", and {plural(len(others), 'further claim')}" if others else ""
    lines = {
        "Watches": f"{main}{further}, with a {100 * level:.10g}% chance of ever raising a false "
        "alarm.",
        **{
            f"Claim {number}": f"{text}: {ledger.accounts[number].n_members:,} audited."
            for number, text in enumerate(others, start=1)
        },
        "Labels": _missing_labels(ledger.n_unlabelled, claims),
        "Evidence": f"{ledger.total:.3g}, where {1 / level:g} raises the alarm.",
        "Alarm": _alarm(ledger.alarm, claims, open_ended) if ledger.alarm else "Not raised.",
    }
    return report(f"Monitor after {plural(ledger.n_sequences, 'audited sequence')}", lines)


def _missing_labels(count: int, claims: Sequence[Claim]) -> str | None:
    has_classes = any(claim.label is not None for claim in claims)
    if not count or not (has_classes or any(claim.risk != "disagreement" for claim in claims)):
        return None
    in_classes = " Each also counts in favour of every claim about a class." * has_classes
    return (
        f"missing for {plural(count, 'sequence')}. Each counts as the best that it could be, which "
        f"can delay or prevent the alarm.{in_classes}"
    )


def _alarm(alarm: Alarm, claims: Sequence[Claim], open_ended: bool) -> str:
    claim = claims[alarm.claim]
    members, stopped = members_in_words(claim), "cut short" if open_ended else "stopped"
    among = f"those{members} {stopped} by step {alarm.step}"
    which = f" for claim {alarm.claim}" if alarm.claim else ""
    return (
        f"RAISED{which}: the {risk_in_words(claim)} among "
        f"{f'all sequences{members}' if alarm.step is None else among} exceeds {claim.alpha:g}. "
        "Calibrate again on recent sequences."
    )
