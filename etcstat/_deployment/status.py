"""What a deployment promises, saves and waits for: as a dict, and in words."""

from collections.abc import Mapping
from typing import Any

from etcstat._base.arrays import show
from etcstat._deployment.options import Options
from etcstat._deployment.state import State, audit_rate
from etcstat._deployment.store import FAILED, FINISHED, OPEN, Store
from etcstat._guarantee.promise import Claim, Promise
from etcstat._guarantee.risks import Risk
from etcstat._text.layout import percent, plural, printable, report
from etcstat._text.promises import claim_in_words

Status = Mapping[str, Any]


def status_of(store: Store) -> dict[str, Any]:
    known, state = store.options(), store.state()
    assert known is not None
    options, counts = Options.from_dict(known[0]), store.counts()
    rate, certificate = 1.0, None
    if state.rule is not None:
        rate = audit_rate(counts["n_started"] - state.era_start, options.audit)
    if state.rule_look is not None:
        certificate = store.certificate(state.era, state.rule_look)["fields"]
    look = state.look + (not state.is_looking)
    return {
        "store": store.database.name,
        "model": store.model,
        "promise": options.promise.to_dict(),
        "open_ended": state.open_ended,
        "fractional_grades": state.has_verdicts is False,
        "rule": state.rule,
        "rule_look": state.rule_look,
        "certificate": certificate,
        "audit_rate": rate,
        "cost_used": state.cost_used,
        "cost_with_audits": _with_audits(state, rate),
        "n_audits": store.n_audits(FINISHED),
        "n_open": store.n_audits(OPEN),
        "n_failed": store.n_audits(FAILED),
        **{name: counts[name] for name in ("n_missed", "n_retries", "n_unstorable")},
        "n_held_up": store.n_held_up(),
        "next_look": look,
        "next_look_at": state.size_of(look),
        "n_in_era": store.n_audits(FINISHED, state.era_start),
        "n_to_grade": len({*state.look_awaits, *state.watch_awaits}),
        "look_awaits_grades": bool(state.look_awaits),
        "refusal": state.refusal,
        "n_watched": state.n_watched,
        "e_value": state.e_value,
        "alarm_at": 1 / state.watch_level(options),
        "checked": state.checked,
        "n_alarms": len(state.alarms),
        "alarms": state.alarms,
    }


def _with_audits(state: State, rate: float) -> float | None:
    if state.rule is None:
        return state.audit_cost if state.look else None
    if state.cost_used is None:
        return None
    return rate * state.audit_cost + (1 - rate) * state.cost_used


def in_words(status: Status) -> str:
    promise = Promise.from_dict(status["promise"])
    chance = percent(1 - promise.delta, down=True)
    main, *others = (_promised(claim, status) for claim in promise.claims)
    lines = {
        "Promise": main,
        **{f"Claim {number}": text for number, text in enumerate(others, start=1)},
        "Holds": f"with probability {chance} for all the rules that it calibrates before the next "
        "alarm, as long as requests are drawn alike.",
        "Serves": _serves(status),
        "Cost": _cost(status),
        "Audits": f"{status['n_audits']:,} so far, and now {status['audit_rate']:.1%} of the "
        "requests.",
        "Watching": _watching(status),
        "Alarms": _alarms(status),
        "Trouble": _trouble(status),
        "Refused": status["refusal"] and f"The last look gave no rule: {status['refusal']}",
        "Waiting": _waiting(status),
    }
    title = f"Deployment of {show(status['model'])} in {printable(status['store'])}"
    return report(title, {label: text and printable(text) for label, text in lines.items()})


def _promised(claim: Claim, status: Status) -> str:
    assert claim.risk is not None
    is_whole = claim.risk == "disagreement" or not status["fractional_grades"]
    return claim_in_words(claim, Risk(claim.risk, is_whole), open_ended=status["open_ended"])


def _serves(status: Status) -> str:
    if status["rule"] is None:
        last = status["next_look"] - 1
        why = f"Look {last} found no rule that saves" if last else "No rule yet"
        return f"{why}, so every request is read to its end."
    if status["certificate"] is None:
        chance = percent(1 - status["rule"]["promise"]["delta"], down=True)
        return f"The rule that it was given, whose own promise holds with probability {chance}."
    n = status["certificate"]["n_sequences"]
    return f"The rule of look {status['rule_look']}, which was calibrated on {plural(n, 'audit')}."


def _cost(status: Status) -> str | None:
    if status["cost_with_audits"] is None:
        return None
    text = f"{status['cost_with_audits']:.0%} of that of never stopping early"
    if status["rule"] is None:
        return f"{text}, with every step paid for."
    return f"{text}, with the audits included. The rule alone costs {status['cost_used']:.0%}."


def _watching(status: Status) -> str | None:
    if status["rule"] is None:
        return None
    text = (
        f"The evidence against the rule is {status['e_value']:.3g} after "
        f"{plural(status['n_watched'], 'audit')}, where {status['alarm_at']:.0f} raises the alarm."
    )
    return text if status["checked"] else f"{text} NOT CHECKED: missing grades could raise it."


def _alarms(status: Status) -> str | None:
    if not status["alarms"]:
        return None
    last = status["alarms"][-1]
    return f"{status['n_alarms']:,}, the last at {last['time']}. {last['reason']}"


def _trouble(status: Status) -> str | None:
    sentences = {
        "n_failed": "Audits that failed: {:,}. The promise is for the runs that finish.",
        "n_missed": "Audits missed while the store was out of reach: {:,}.",
        "n_unstorable": "Audits with an answer that cannot be stored: {:,}.",
        "n_retries": "Requests whose id had been audited before: {:,}. They count as retries, so "
        "the promise needs a new id for each new request.",
    }
    found = [sentence.format(status[name]) for name, sentence in sentences.items() if status[name]]
    return " ".join(found) or None


def _waiting(status: Status) -> str:
    look, n_short = status["next_look"], status["next_look_at"] - status["n_in_era"]
    grades = f"the grades of {plural(status['n_to_grade'], 'audit')}, from update(grade=...)"
    if status["look_awaits_grades"]:
        return f"For {grades}, to finish look {look}."
    if n_short > 0:
        text = f"For {n_short:,} more of the {status['next_look_at']:,} audits of look {look}"
    else:
        text = f"For update() to take look {look}"
    text += f", and for {grades}." if status["n_to_grade"] else "."
    if status["n_held_up"]:
        text += f" An audit that is still open holds up {status['n_held_up']:,} later ones."
    return text
