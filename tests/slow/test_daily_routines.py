"""Whole routines through files and the command, at a risk of exactly alpha."""

from pathlib import Path

import numpy as np
import pytest
from scipy import stats

from tests.monitor.audits import COARSE, rule_with, saved, watch

LEVEL, RUNS, WEEKS = 0.2, 15, 20
SCORES = [None, COARSE, [1.0]]


def routine(rng, kind, gap):
    """The exit statuses of the weekly jobs, and the number of audits.

    A changed answer is a loss half of the time. Losses are labelled first, a week late at most, and
    harmless changes later or never. Other rows get no label.
    """
    values, sheet, statuses, total, files = SCORES[rng.integers(3)], [], [], 0, []
    for week in range(WEEKS):
        for _ in range(7):
            n = int(rng.choice([1, 2, 3, rng.integers(1, 51)]))
            scores = rng.uniform(0.6, 1, (n, 2)) if values is None else rng.choice(values, (n, 2))
            lines = ["id,step,confidence,prediction" + ",label" * (kind != "sheet")]
            for row, lot in enumerate(rng.random(n)):
                name = row if kind == "ids per file" else total + row
                early = "normal" if lot >= 2 * gap else "abnormal"
                label = "normal" if lot < gap else "abnormal" if lot < 1.5 * gap else ""
                if kind == "sheet" and label:
                    sheet.append((week + rng.integers(2) + (lot >= gap), f"{name},{label}"))
                end = "" if kind == "sheet" else f",{label}"
                lines.append(f"{name},1,{scores[row, 0]},{early}{end}")
                lines.append(f"{name},2,{scores[row, 1]},normal{end}")
            files.append(f"{len(files)}.csv")
            Path(files[-1]).write_text("\n".join(lines))
            total += n
        due = [line for ready, line in sheet if ready <= week]
        Path("labels.csv").write_text("\n".join(["id,label", *due]))
        flags = {"sheet": ["--labels", "labels.csv"], "ids per file": ["--ids-per-file"]}
        passed = files[-21:] if kind == "sheet" else files[-8:]
        statuses.append(watch(*passed, *flags.get(kind, []), "--level", str(LEVEL)))
    return statuses, total


@pytest.mark.usefixtures("in_a_new_folder")
@pytest.mark.filterwarnings("default::etcstat.DataWarning")
@pytest.mark.parametrize("seed", [0, 1])
@pytest.mark.parametrize("kind", ["sheet", "ids per file", "unique ids"])
def test_no_clean_day_is_refused_and_false_alarms_are_rare(kind, seed, capsys):
    """The six cases have 12,600 days together."""
    rng, alarms = np.random.default_rng([seed, len(kind)]), 0
    rule_with(n_steps=2)
    for _ in range(RUNS):
        Path("state.json").unlink(missing_ok=True)
        _, total = routine(rng, kind, gap=0.1)
        errors = [line for line in capsys.readouterr().err.splitlines() if "error" in line]
        assert all("NOT CHECKED" in line for line in errors), errors
        assert saved().n_sequences == total
        alarms += saved().alarm
    assert stats.binomtest(alarms, RUNS, LEVEL, alternative="greater").pvalue > 0.01

    Path("state.json").unlink()
    statuses, _ = routine(rng, kind, gap=0.2)
    assert statuses[-1] == 3
