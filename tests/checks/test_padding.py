"""Padding is never calibrated on until the user says what it is, and each way to say so works."""

import numpy as np
import pandas as pd
import pytest

from etcstat import Monitor, Traces, calibrate, certify, datasets, frontier, rows_to_label
from etcstat._base.checks import quietly
from etcstat._checks.padding import check_padding
from etcstat.cli import main
from tests.helpers import long_table

pytestmark = pytest.mark.usefixtures("in_a_new_folder")

FASHION = datasets.fashion_mnist()[:1000]
C, P, Y = FASHION.confidence[:, 3::4], FASHION.predictions[:, 3::4].astype(int), FASHION.labels
LENGTHS = np.random.default_rng(0).integers(3, 8, size=1000)
INSIDE = np.arange(7) < LENGTHS[:, None]
ZEROS = C * INSIDE, P * INSIDE, Y


def unwarned(*arrays, **options):
    with quietly():
        return Traces(*arrays, **options)


@pytest.mark.parametrize(
    "use",
    [
        lambda traces: calibrate(traces, alpha=0.1),
        lambda traces: certify([[0.9] * 7], traces, alpha=0.1),
        lambda traces: rows_to_label(traces, alpha=0.1),
        frontier,
    ],
)
@pytest.mark.parametrize("digits", [1, 7])
def test_padding_is_refused_wherever_a_promise_is_made(use, digits):
    with pytest.raises(ValueError, match=r"pass lengths=.*lengths=7.*\{'length': None\}"):
        use(unwarned(ZEROS[0].round(digits), *ZEROS[1:]))


def test_a_monitor_takes_it():
    monitor = Monitor(calibrate(Traces(C, P, Y), alpha=0.1).rule)
    monitor.update(unwarned(*ZEROS))
    assert monitor.n_sequences == 1000


def test_with_its_lengths_padding_is_not_read():
    expected = calibrate(Traces(C, P, Y, lengths=LENGTHS), alpha=0.1).rule
    table = pd.DataFrame(long_table(unwarned(*ZEROS)))[INSIDE.ravel()]
    for traces in Traces(*ZEROS, lengths=LENGTHS), Traces.from_table(table):
        assert calibrate(traces, alpha=0.1).rule == expected


def test_every_way_to_say_that_it_is_no_padding_keeps_a_rule_of_fixed_length(capsys):
    table, meant = long_table(unwarned(*ZEROS)), Traces(*ZEROS, lengths=7)
    unwarned(*ZEROS).save("unsaid.npz")
    meant.save("said.npz")
    pd.DataFrame(table).to_csv("log.csv", index=False)
    for traces in (
        Traces.concatenate(meant.split(0.5)),
        Traces.from_table(table, columns={"length": None}),
        Traces.load("unsaid.npz", columns={"length": None}),
        Traces.load("said.npz"),
    ):
        assert not calibrate(traces, alpha=0.1).rule.open_ended
    assert calibrate(Traces(*ZEROS, lengths=[7] * 1000), alpha=0.1).rule.open_ended
    with quietly():
        assert main(["calibrate", "log.csv", "--alpha", "0.1"]) == 1
    assert "--column" in capsys.readouterr().err
    assert main(["calibrate", "log.csv", "--alpha", "0.1", "--column", "length="]) == 0


def test_one_part_does_not_speak_for_another():
    with quietly():
        joined = Traces.concatenate([Traces(C[:9] / 2, P[:9], Y[:9], lengths=7), Traces(*ZEROS)])
    with pytest.raises(ValueError, match="padding"):
        calibrate(joined, alpha=0.1)


@pytest.mark.parametrize("lengths", [LENGTHS, np.where(LENGTHS == 3, 6, 7)])
def test_where_none_is_the_models_answer_no_sequence_is_cut_or_dropped(lengths):
    answers = np.where(np.arange(7) < lengths[:, None], P, None)
    with pytest.warns(UserWarning, match="keep every sequence whole"):
        Traces(C, answers)
    kept = Traces(C, answers, lengths=7)
    assert kept.losses()[lengths < 7, 0].all()
    assert calibrate(kept, alpha=0.1).n_sequences == 1000


def test_votes_and_probabilities_can_say_so_too():
    votes = np.where(INSIDE, P, -1)
    probabilities = np.where(INSIDE[..., None], np.eye(10)[P] * C[..., None], 0)
    probabilities += (1 - probabilities.sum(axis=2, keepdims=True)) / 10
    for make, values in (Traces.from_votes, votes), (Traces.from_probabilities, probabilities):
        with quietly():
            unsaid, said = make(values, Y), make(values, Y, lengths=7)
        with pytest.raises(ValueError, match="lengths=7"):
            calibrate(unsaid, alpha=0.1)
        assert not calibrate(said, alpha=0.1).rule.open_ended


def test_scores_that_saturate_as_a_class_shows_itself_are_no_padding():
    rng = np.random.default_rng(0)
    is_sure = np.arange(7) >= rng.integers(1, 9, size=(1000, 1))
    labels = rng.integers(3, size=1000)
    answers = np.where(is_sure, labels[:, None], rng.integers(3, size=(1000, 7)))
    calibrate(Traces(np.where(is_sure, 1, rng.random((1000, 7))), answers, labels), alpha=0.1)


@pytest.mark.parametrize("extreme", [np.maximum, np.minimum])
def test_a_running_extreme_is_no_padding(fashion, extreme):
    running = fashion.with_confidence(extreme.accumulate(fashion.confidence, axis=1))
    assert check_padding(running) is None


@pytest.mark.filterwarnings("ignore::UserWarning")
@pytest.mark.parametrize("width", [7, 9])
def test_a_part_with_lengths_does_not_vouch_for_the_others(fashion, width):
    lengths = np.random.default_rng(0).integers(3, 8, 1000)
    is_real = np.arange(7) < lengths[:, None]
    scores, answers = fashion.confidence[:1000, :7], fashion.predictions[:1000, :7].astype(int)
    padded = np.where(is_real, scores, 0), np.where(is_real, answers, -1)
    day = Traces(
        fashion.confidence[-5:, :width], fashion.predictions[-5:, :width], lengths=[width] * 5
    )
    assert "ends in a run of -1" in check_padding(Traces.concatenate([Traces(*padded), day]))
    assert check_padding(Traces.concatenate([Traces(*padded, lengths=7), day])) is None
    assert check_padding(Traces.concatenate([Traces(*padded, lengths=lengths), day])) is None


def test_models_that_were_skipped_are_no_padding():
    steps, rng = ["tiny", "small", "medium", "large"], np.random.default_rng(0)
    rows = [
        {"id": row, "step": step, "confidence": rng.random(), "prediction": rng.integers(3)}
        for row, n_fitting in enumerate(rng.choice([1, 2, 3], 500, p=[0.05, 0.05, 0.9]))
        for step in [*steps[:n_fitting], "large"]
    ]
    with quietly():
        assert check_padding(Traces.from_table(pd.DataFrame(rows), steps=steps)) is None


def test_a_cascade_without_its_last_model_is_refused_until_that_is_meant():
    steps, rng = ["small", "medium", "large"], np.random.default_rng(0)
    rows = [
        {"id": row, "step": step, "confidence": rng.random(), "prediction": rng.integers(3)}
        for row in range(200)
        for step in steps[: 2 if row < 5 else 3]
    ]
    with pytest.warns(UserWarning, match="5 of 100 sequences end before the step 'large'"):
        short = Traces.from_table(rows[:295], steps=steps)
    with quietly():
        joined = Traces.concatenate([short, Traces.from_table(rows[295:], steps=steps)])
    with pytest.raises(ValueError, match="5 of 200 sequences end before"):
        calibrate(joined, alpha=0.1)
    meant = Traces.from_table(rows, steps=steps, columns={"length": None})
    assert calibrate(meant, alpha=0.1).rule.open_ended
