"""From the walks of a calibration to its certificate."""

from etcstat._guarantee.procedure import Walked, Walks
from etcstat._jobs.diagnosis import score_runs_backwards, summarise_answers
from etcstat._jobs.job import Job
from etcstat._jobs.learning import neglected_class, rival_cost
from etcstat._propose.alternatives import alternatives
from etcstat._text.certificate import Notes
from etcstat.certificate import Certificate, evidence_of
from etcstat.rule import StoppingRule
from etcstat.traces import Traces

SAVES_LITTLE = 0.8  # Above this share of the cost, the certificate looks for what would save more.


def certificate_of(
    job: Job,
    traces: Traces,
    rule: StoppingRule,
    walks: Walks,
    chosen: Walked,
    *,
    method: str,
    seed: int | None,
    like: Certificate | None = None,
) -> Certificate:
    """A certificate `like` this one, of the same traces and risk, spares inspecting them again."""
    verdict, tested = chosen.verdict, chosen.tested
    time_used, cost_used = chosen.time_and_cost
    costs = None if traces.cost is None else tested.costs(chosen.halt_times)
    checks = tuple(check.at_level(verdict.level) for check in job.checks)
    spent = chosen.spent
    # The forecasts are of the default's rules, so they would mislead about the paper's.
    seeks_advice = spent > SAVES_LITTLE and like is None and job.method != "paper"
    screened_apart = job.screening is not None and chosen.n_screening > 0
    notes = Notes(
        checks=checks,
        members=tuple(len(tested.covered_by(check.claim)) for check in checks),
        n_independent=len(tested) + (0 if screened_apart else chosen.n_screening),
        costs=costs,
        graded=not traces.binary and traces.quality is not None,
        backwards=like.notes.backwards if like else score_runs_backwards(traces, job.promise.risk),
        saves_little=spent > SAVES_LITTLE,
        alternatives=alternatives(walks.screening, walks.brief, spent) if seeks_advice else {},
        rival=rival_cost(walks, chosen),
        neglect=neglected_class(chosen, job.promise),
    )
    n_classes, full_accuracy = (
        (like.n_classes, like.full_accuracy) if like else summarise_answers(traces)
    )
    return Certificate(
        rule=rule,
        method=method,
        seed=seed,
        n_sequences=len(traces) + (len(job.screening or ()) if screened_apart else 0),
        n_screening=chosen.n_screening,
        n_test=len(tested),
        n_unlabelled=0 if traces.unlabelled is None else int(traces.unlabelled.sum()),
        n_classes=n_classes,
        full_accuracy=full_accuracy,
        n_lists=len(walks.lists),
        n_passed=sum(walked.verdict.n_passed for walked in walks.lists),
        last_passed=evidence_of(verdict.last_passed, checks),
        first_failed=evidence_of(verdict.first_failed, checks),
        time_used=time_used,
        cost_used=cost_used,
        mean_cost=None if costs is None else costs.spent,
        notes=notes,
    )
