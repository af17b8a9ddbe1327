"""A certificate and a frontier in words."""

import math
from collections.abc import Sequence
from itertools import groupby

from etcstat._base.arrays import Array
from etcstat._guarantee.promise import Claim, Promise
from etcstat._guarantee.risks import LABELS, Hypotheses, Hypothesis, allow_no_drop
from etcstat._learned.scorer import Scorer
from etcstat._measure.diagnosis import CertificateNotes, Limit, Shortfall
from etcstat._text.layout import percent, plural, report, rounded, table
from etcstat._text.promises import (
    capitalised,
    claim_in_brief,
    claim_in_words,
    members_in_words,
    risk_in_words,
)
from etcstat.pvalues._significance import UsersTest
from etcstat.pvalues._sums import Sums

SUSPICIONS: dict[str | None, str] = {
    "no losses": "No sequence loses anything at any step. Check that the "
    "steps are not copies of one, and that the last is the full input and is sometimes right.",
    "one class": "The confidence seems to be the probability of one class, which is lowest where "
    "the model is surest of the other. Pass np.maximum(p, 1 - p), or for a margin its abs.",
    "backwards": "The confidence seems to run the wrong way: higher scores lose more often. It "
    "must be higher where the model is surer, so for an entropy or a variance, pass its negative.",
}

EVERY_VOTE = "must all be drawn, also where the rule does not probe. Their price belongs in cost=."
ONLY_GAINS = "An alpha of 0 passes only where early answers are clearly better than the last ones."
MOST_SPANS, MOST_ROWS = 24, 60

_FEATURES = {
    "level": "the confidence",
    "trend": "its recent course",
    "held": "how long the answer has held",
    "predicted": "the predicted class",
}


def title(n_steps: int, *, open_ended: bool) -> str:
    return (
        f"Stopping rule for sequences of {'any length' if open_ended else plural(n_steps, 'step')}"
    )


def promised(hypotheses: Hypotheses, *, open_ended: bool) -> dict[str, str]:
    main, *others = (claim_in_words(h.claim, h.risk, open_ended=open_ended) for h in hypotheses)
    if hypotheses[0].control == "marginal":
        main += " Those that stop first may fare worse."
    return {"Promise": main} | {f"Claim {number}": text for number, text in enumerate(others, 1)}


def holds(promise: Promise) -> str:
    chance = _probability(promise.delta)
    together = "all together, " if promise.also else ""
    if promise.grouped:
        return (
            f"{together}with probability {chance} over the draw of the calibration groups and of "
            "one sequence from each, for a random sequence of a new group drawn like them."
        )
    return (
        f"{together}with probability {chance} over the draw of the calibration data, for future "
        "sequences drawn like them."
    )


def one_of_several(promise: Promise) -> str | None:
    if (n_points := promise.one_of) == 1:
        return None
    return (
        f"This rule is one of {n_points} on a frontier. That probability (delta = "
        f"{rounded(promise.delta)}) is for all of them at once, so any may be picked after looking."
    )


def assumes(hypothesis: Hypothesis) -> str | None:
    risk, test, assumed = hypothesis.risk, hypothesis.test, []
    if risk.name == "custom":
        assumed.append(
            f"that your loss is always {risk.values}, and 0 at a sequence's last step, also for "
            "sequences not seen"
        )
    if isinstance(test, UsersTest):
        assumed.append(
            f"that your test, {test.name}, is valid, and that its p-value neither rises with alpha "
            "nor falls with a loss. The promise rests on that, and etcstat has not checked it"
        )
    return f"{'; and '.join(assumed)}." if assumed else None


def data(
    promise: Promise, n_sequences: int, n_screening: int, n_test: int, test: str, seed: int | None
) -> str:
    supplied = plural(n_sequences, "sequence")
    proposing, testing = f"{n_screening:,}", f"{n_test:,}" if n_screening else "all"
    if promise.grouped:
        supplied += f" in {plural(n_screening + n_test, 'group')}"
        proposing = plural(n_screening, "group")
        testing = f"one sequence from each{' of the others' if n_screening else ''}"
    uses = f"{testing} to test rules"
    if n_screening:
        uses = f"{proposing} to propose rules, {testing} to test them"
    seeded = "" if seed is None else f", seed {seed}"
    return f"{supplied}: {uses} ({test} test{seeded})."


def failures(n_failed: int, n_retried: int) -> str | None:
    facts = []
    if n_failed:
        facts.append(f"The model failed on {plural(n_failed, 'more input')} while it was recorded.")
    if n_retried:
        facts.append(f"{plural(n_retried, 'sequence')} finished only when tried again.")
    if not facts:
        return None
    return f"{' '.join(facts)} The promise is for runs that finish, which may be the shorter ones."


def read(n_classes: int | None, accuracy: float | None, notes: CertificateNotes) -> str | None:
    facts = []
    if n_classes is not None:
        facts.append(plural(n_classes, "class"))
    if accuracy is not None and notes.graded:
        facts.append(f"a mean full-input quality of {accuracy:.3f}")
    elif accuracy is not None:
        facts.append(f"a full-input accuracy of {accuracy:.1%}")
    return f"{', and '.join(facts)}." if facts else None


def labels(n_missing: int, has_accuracy: bool, notes: CertificateNotes) -> str | None:
    if not n_missing:
        return None
    noun = notes.lacks
    text = (
        f"A {noun} is missing for {plural(n_missing, 'sequence')}, and counts as the worst case, "
        "which can only make the rule more careful. "
    )
    text += "They are left out of the accuracy." if has_accuracy else "No accuracy is estimated."
    if notes.labels_wanted is None:
        return text
    if not notes.labels_wanted:
        return f"{text} rows_to_label asks for no more {noun}s."
    text += f" Those of {plural(notes.labels_wanted, 'more sequence')} would help next"
    if not notes.screening_is_open:
        return f"{text}: rows_to_label names them, and adding them spends no delta."
    return (
        f"{text}: rows_to_label names them. They can change the candidates, so to add them on "
        "account of this result is a second look, which spends delta again."
    )


def steps(names: tuple[float | str, ...] | None) -> str | None:
    if names is None:
        return None
    pairs = [f"{step} = {name}" for step, name in enumerate(names, start=1)]
    shown = pairs if len(pairs) <= 12 else [*pairs[:6], "...", pairs[-1]]
    return f"are positions; the data names them {', '.join(shown)}."


def stops(
    first_step: int | None, time_used: float, cost_used: float, notes: CertificateNotes
) -> str:
    if notes.cost_set_aside is not None:
        return (
            f"never early: with its probes, the rule that passed would cost "
            f"{notes.cost_set_aside:.1%} of reading everything and answering once, which is safe."
        )
    if first_step is None:
        return "never early: no rule that does could be certified. Reading everything is safe."
    if time_used == 1:
        return f"from step {first_step} on, but at thresholds that no test sequence reached."
    cost = f" ({cost_used:.0%} of the cost)" if notes.costs else ""
    return f"from step {first_step} on, and reads {time_used:.0%} of the input on average{cost}."


def probes(steps: Sequence[int], *, goes_on: bool) -> str:
    """`steps` are those before the last. If `goes_on`, all later ones are probed too."""
    runs = [list(run) for _, run in groupby(enumerate(steps), lambda pair: pair[1] - pair[0])]
    spans = [(run[0][1], run[-1][1]) for run in runs]
    parts = [str(first) if first == last else f"{first}-{last}" for first, last in spans]
    if goes_on:
        parts[-1] = f"all from {spans[-1][0]} on"
    if len(parts) > MOST_SPANS:
        parts = [*parts[: MOST_SPANS - 2], "...", f"{parts[-1]} ({len(steps):,} in all)"]
    if not parts:
        return "only a sequence's last step."
    noun = "step" if len(steps) == 1 and not goes_on else "steps"
    return f"{noun} {', '.join(parts)}, and a sequence's last. Live, ask rule.probes(step)."


def no_candidate(notes: CertificateNotes) -> str:
    if notes.costs is None or notes.costs.last_step is not None:
        return "There was no candidate to test."
    return (
        "There was no candidate to test: on the screening rows, none that might pass would cost "
        "less than reading everything and answering once."
    )


def uses(scorer: Scorer | None, method: str, notes: CertificateNotes) -> str | None:
    if method != "learned":
        return None if scorer is None else _learned_score(scorer)
    if scorer is not None:
        text, rival = f"{_learned_score(scorer)} Learning won", "plain"
    else:
        text, rival = "only the latest confidence. Learning did not win", "learned"
    if notes.rival is not None:
        return f"{text}: the best {rival} rule that passed would {_spend(notes.rival, notes)}."
    return f"{text}." if scorer is not None else f"{text}: no learned rule was certified."


def neglects(notes: CertificateNotes) -> str | None:
    if (neglect := notes.neglect) is None:
        return None
    return (
        f"class {neglect.label!r}: among its {plural(neglect.n_rows, 'test sequence')}, the "
        f"{LABELS[notes.hypotheses[0].risk.name]} is {neglect.risk:.2g}. A promise about all "
        "sequences lets a learned rule give up on a rare class. To protect it, pass "
        f"also=[etcstat.Claim(alpha, label={neglect.label!r})] with the alpha that it can bear."
    )


def edge(limit: Limit) -> str:
    """Why a point of a frontier has the alpha that it has."""
    return (
        f"Its alpha is the least that passes {_place(limit)}, with a mean loss of "
        f"{(limit.losses - limit.gains) / limit.halts:.3g} in {_among(limit)}."
    )


def all_passed(nearest: Limit | None) -> str:
    text = "Every candidate passed."
    return text if nearest is None else f"{text} Nearest to failing was {_claim_name(nearest)}."


def failure(limit: Limit, promise: Promise, notes: CertificateNotes) -> str:
    which = f" of {_claim_name(limit)}" if promise.also else ""
    how = f"fell short{which} {_place(limit)}: {_counts(limit)}."
    if not notes.passed and notes.cost_set_aside is None:
        return f"Even the first candidate {how}"
    passed = "This rule passed. " if notes.cost_set_aside is None else ""
    return f"{passed}The search ended at the next candidate, which {how}"


def rows_wanted(more: float, claim: Claim, promise: Promise) -> str:
    rows = f"{_unit(promise)}s{members_in_words(claim)}"
    if more == math.inf:
        return f"At that rate of loss, even a hundred times the {rows} would not let it pass."
    return f"At that rate of loss, about {more:,} more {rows} would let it pass."


def advice(
    shortfall: Shortfall | None, promise: Promise, method: str, notes: CertificateNotes
) -> str:
    unit = _unit(promise)
    if shortfall is not None:
        claim, had, needed, more = shortfall
        halting = "" if claim.control == "marginal" else ", and more unless all stop at one step"
        return (
            f"Record at least {plural(more, f'more {unit}')}{members_in_words(claim)}{halting}: at "
            f"this alpha and delta a rule needs at least {needed:,} to test it, and had {had:,}. A "
            "larger alpha or delta needs fewer."
        )
    why = f"{ONLY_GAINS} " if allow_no_drop(notes.hypotheses) else ""
    if notes.alternatives:
        (first, least), *others = notes.alternatives.items()
        rest = "".join(f"; {option}, {spent:.0%}" for option, spent in others)
        likely = f"{first} would likely {_spend(least, notes)}"
        return f"{why}Judging by the screening rows, {likely}{rest}."
    if why:
        return f"{why}A larger alpha needs no gains. More {unit}s help only if there are some."
    other = {"paper": ', method="auto"', "given": ", safer candidates first"}.get(method, "")
    return (
        f"More {unit}s{other}, a larger alpha, or a confidence that better tells safe stops from "
        "unsafe ones would help."
    )


def second_look(promise: Promise) -> str:
    return (
        f"To calibrate again on fresh {_unit(promise)}s, or at a size fixed beforehand, makes "
        f"delta {rounded(min(2 * promise.delta, 1)):g} in all. To add to these rows because of "
        "this result is a second look that can cost more. To keep one delta, give the k-th look "
        "delta / (k (k + 1)), from the first on."
    )


def evidence(claim: Claim, level: float, steps: Array, sums: Sums, pvalues: Array) -> str:
    def amounts(values: Array) -> list[str]:
        is_whole = (values == values.round()).all()
        return [f"{value:,.{0 if is_whole else 2}f}" for value in values]

    columns = {
        "step": [*map(str, steps[:-1]), "all"],
        "halts": amounts(sums.n),
        "losses": amounts(sums.loss_sum),
        **({"gains": amounts(sums.gain_sum)} if claim.risk == "net" else {}),
        "p-value": [f"{pvalue:.2g}" for pvalue in pvalues],
        "": ["" if pvalue <= level else "fails" for pvalue in pvalues],
    }
    rows = [row.rstrip() for row in table(columns).splitlines()]
    if len(rows) > MOST_ROWS:  # The ends, and the step that came nearest to failing.
        kept = {*range(6), int(pvalues.argmax()) + 1, *range(len(rows) - 5, len(rows))}
        rows = [r if i in kept else "   ..." for i, r in enumerate(rows) if {i, i - 1} & kept]
    title = f"Evidence for {claim_in_brief(claim)}, which passes at p-values up to {level:.3g}"
    return "\n".join([title, *rows])


def frontier(promise: Promise, hypothesis: Hypothesis, n_points: int, n_test: int) -> str:
    main = promise.claims[0]
    lines = {
        "Promise": f"{capitalised(main.control)} control of the {risk_in_words(main)}, for each "
        "rule at its own alpha.",
        **{
            f"Claim {number}": f"{capitalised(claim_in_brief(claim))}, for every rule."
            for number, claim in enumerate(promise.also, start=1)
        },
        "Holds": f"for all rules at once with probability {_probability(promise.delta)}, so pick "
        "any after looking.",
        "Assumes": assumes(hypothesis),
        "Cost": f"is an estimate from {plural(n_test, f'test {_unit(promise)}')}. The last column "
        "is that of stopping every sequence at one step, under the same promise.",
    }
    return report(f"Frontier of {plural(n_points, 'rule')}", lines)


def _probability(delta: float) -> str:
    return percent(1 - delta, down=True) if delta > 1e-9 else f"1 - {rounded(delta)}"


def _learned_score(scorer: Scorer) -> str:
    *others, last = [_FEATURES[name] for name in scorer.uses] or ["the step"]
    listed = f"{', '.join(others)} and {last}" if others else last
    call = "confidence, prediction" if scorer.needs_predictions else "confidence"
    return f"a score learned from {listed}. Live, call should_stop({call}) on a rule.stream()."


def _spend(share: float, notes: CertificateNotes) -> str:
    return f"spend {share:.0%} of the cost" if notes.costs else f"read {share:.0%} of the input"


def _unit(promise: Promise) -> str:
    return "group" if promise.grouped else "sequence"


def _claim_name(limit: Limit) -> str:
    if limit.number == 0:
        return "the main promise"
    members = members_in_words(limit.claim)
    return f"claim {limit.number}" + (f" (sequences{members})" if members else "")


def _place(limit: Limit) -> str:
    return "over all sequences" if limit.step is None else f"at step {limit.step}"


def _among(limit: Limit) -> str:
    return plural(limit.halts, "sequence" if limit.step is None else "halt")


def _counts(limit: Limit) -> str:
    among = _among(limit)
    if limit.halts_needed is not None:
        return f"only {among}, where {limit.halts_needed:,} are needed even without a loss"
    if limit.upper_bound is not None:
        mean = (limit.losses - limit.gains) / limit.halts
        return (
            f"a mean loss of {mean:.3g} in {among}, which vouches only for {limit.upper_bound:.3g}"
        )
    gained = f" and {plural(limit.gains, 'gain')}" if limit.gains else ""
    lost = plural(limit.losses, "loss")
    if limit.losses_allowed == -1:
        return f"{lost} and {plural(limit.gains, 'gain')} in {among}, which is too few gains"
    return f"{lost}{gained} in {among}, where {limit.losses_allowed:,} would have passed"
