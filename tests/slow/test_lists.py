"""Several lists share delta, and no proposer can break the promise."""

from dataclasses import replace

import numpy as np
import pytest

from etcstat import calibrate, check_coverage, synthetic
from etcstat._guarantee import procedure
from etcstat._guarantee.fixed_sequence import single_threshold_test
from etcstat._guarantee.screening import CandidateSequence, Suffixes
from etcstat._propose import BY_NAME
from tests.helpers import covered, propose_with, stop_at

INF = np.inf


def test_giving_each_list_the_whole_of_delta_is_refuted(monkeypatch):
    propose_with(
        monkeypatch, lambda *_: [CandidateSequence(stop_at(step)) for step in range(1, 10)]
    )
    study = {"n": 400, "alpha": 0.1, "delta": 0.1, "trials": 400}
    sound = check_coverage(synthetic.no_slack(), **study)
    assert sound.violations > 0
    assert not sound.refuted
    monkeypatch.setattr(procedure, "vetted", lambda proposals, n_steps: proposals)
    assert check_coverage(synthetic.no_slack(), **study).refuted


def test_giving_the_single_threshold_the_whole_of_delta_too_is_refuted(monkeypatch):
    propose_with(monkeypatch, lambda *_: [CandidateSequence(stop_at(5))], single_share=0.5)
    study = {"n": 400, "alpha": 0.1, "delta": 0.2, "control": "marginal", "trials": 3000}
    assert not check_coverage(synthetic.no_slack(), **study).refuted
    monkeypatch.setattr(
        procedure,
        "single_threshold_test",
        lambda *given: single_threshold_test(*given[:2], 0.2, None),
    )
    assert check_coverage(synthetic.no_slack(), **study).refuted


def hostile(seed):
    """A proposer that returns anything, and overwrites what it was given."""
    rng = np.random.default_rng(seed)
    values = [np.nan, INF, INF, -INF, -INF, 0.0, 0.5, 1e308]

    def propose(screening):
        record = screening.record
        for array in (record.confidence, record.predictions, *(screening.bins or ())):
            owner = array if array.base is None else array.base
            owner.setflags(write=True)
            owner[...] = 0
        proposals = []
        for share in rng.choice([1, 1, 1, 50, 0, -3, np.nan, INF], 6):
            width = rng.integers(1, 14) if screening.open_ended else record.n_steps
            thresholds = rng.choice(values, (rng.integers(4), width))
            last_only = np.append(np.full(width - 1, INF), -INF)
            proposals += [
                CandidateSequence(thresholds, share),
                CandidateSequence(last_only[None], share),
                Suffixes(rng.choice(values, width), *rng.integers(-3, 15, 2).tolist(), share),
                Suffixes(last_only, width, -1, share),
            ]
        chosen = [proposals[index] for index in rng.permutation(len(proposals))[: rng.integers(8)]]
        return [*chosen, CandidateSequence(stop_at(1, n_steps=record.n_steps), 50)]

    return propose


@pytest.mark.parametrize("method", ["auto", "paper"])
@pytest.mark.parametrize("control", ["conditional", "marginal"])
@pytest.mark.parametrize("name", ["no_slack", "rare_early_halts", "unequal_lengths", "grouped"])
def test_hostile_proposers_cannot_break_the_promise(name, control, method, monkeypatch):
    monkeypatch.setitem(BY_NAME, method, replace(BY_NAME[method], propose=hostile(0)))
    population = synthetic.by_name(name, alpha=0.2)
    alpha = 0.1 if (name, control) == ("unequal_lengths", "marginal") else 0.2
    study = {"n": 200, "alpha": alpha, "delta": 0.1, "control": control, "method": method}
    covered(population, trials=150, **study)


def test_looking_again_is_refuted_unless_the_looks_share_delta():
    def study(share_of_look):
        def until_it_stops_early(traces):
            for k, n in enumerate([50, 100, 200, 400, 800], start=1):
                options = {"control": "marginal", "method": "single"}
                made = calibrate(traces[:n], alpha=0.1, delta=0.2 * share_of_look(k), **options)
                if made.stops_early:
                    break
            return made.rule

        options = {"n": 800, "alpha": 0.1, "delta": 0.2, "control": "marginal", "trials": 300}
        return check_coverage(synthetic.no_slack(), calibrator=until_it_stops_early, **options)

    assert study(lambda k: 1).refuted
    assert not study(lambda k: 1 / (k * (k + 1))).refuted
