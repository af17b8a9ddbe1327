"""How soon the monitor notices a shift, and how often it raises a false alarm."""

from concurrent.futures import ProcessPoolExecutor
from functools import partial
from itertools import product

import numpy as np
from matplotlib import pyplot
from scipy import stats

import etcstat
from validation.common import make_parser, markdown_table, write_figure, write_table

STEPS, BATCH, HISTORY_BATCH, LEVEL = 20, 50, 1000, 0.01
RULE = etcstat.StoppingRule([0.5] * (STEPS + 1))  # Every sequence halts at one of the first STEPS.
FALSE_ALARM_UPDATES, FALSE_ALARM_BATCH = 100, 200


SETTINGS = {
    "plain": "Nothing special",
    "cohort": "Only a claimed cohort, a tenth of the sequences, changes",
    "groups": "Groups of 10 sequences, which halt and lose together",
    "later": "An open-ended rule of one threshold, and half of the sequences have one step",
    "unlabelled": "Only the sequences whose answer changes have a label",
    "graded": "The net drop in a fractional quality",
}
SETTING_UPDATES, SETTING_BATCH = 50, 100


def new_ids(rng, size: int) -> np.ndarray:
    """The scores are coarse and often equal, so ids show the monitor that the sequences are new."""
    return rng.integers(2**62, size=size)


def audit(rng, size: int, mean: float, risk: str, *, is_sorted: bool = False) -> etcstat.Traces:
    """Sequences whose halts are spread evenly, with this mean loss at every step."""
    gains = 0.2 if risk == "net" else 0
    if risk == "custom":
        losses = rng.beta(mean, 1 - mean, size)
    else:
        losses = rng.choice([1, -1, 0], size, p=[mean + gains, gains, 1 - mean - 2 * gains])
    losses = (-np.sort(-losses) if is_sorted else losses)[:, None]
    confidence = np.arange(STEPS + 1) == rng.integers(STEPS, size=(size, 1))
    early, ids = np.arange(STEPS + 1) < STEPS, new_ids(rng, size)
    if risk == "custom":
        return etcstat.Traces.from_losses(confidence, losses * early, ids=ids)
    predictions = np.where(early, losses > 0, losses < 0)
    return etcstat.Traces(confidence, predictions, np.zeros(size, bool), ids=ids)


def delay(seed: int, history: int, control: str) -> int:
    """The sequences from a shift to a gap of 0.15 until the alarm."""
    rng = np.random.default_rng([history, seed])
    monitor = etcstat.Monitor(RULE, alpha=0.1, level=LEVEL, control=control)
    for _ in range(history // HISTORY_BATCH):
        monitor.update(audit(rng, HISTORY_BATCH, 0.07, "gap"))
    while not monitor.alarm:
        monitor.update(audit(rng, BATCH, 0.15, "gap"))
    return monitor.n_sequences - history


def raises_false_alarm(seed: int, alpha: float, risk: str, control: str) -> bool:
    rng = np.random.default_rng([round(1000 * alpha), len(risk), len(control), seed])
    monitor = etcstat.Monitor(RULE, alpha=alpha, level=LEVEL, risk=risk, control=control)
    return any(
        monitor.update(audit(rng, FALSE_ALARM_BATCH, alpha, risk, is_sorted=True))
        for _ in range(FALSE_ALARM_UPDATES)
    )


def audit_in(setting: str, rng, mean: float) -> etcstat.Traces:
    """An update of SETTING_BATCH independent sequences or groups, with this risk at every step."""
    size = SETTING_BATCH
    rows = np.repeat(np.arange(size), 10 if setting == "groups" else 1)
    options = {"ids": new_ids(rng, len(rows))}
    confidence = np.arange(STEPS + 1) == rng.integers(STEPS, size=(size, 1))
    early, lost = np.arange(STEPS + 1) < STEPS, rng.random(size) < mean
    if setting == "graded":
        drop = mean + rng.uniform(-0.5, 0.5, (size, 1))
        quality = (1 + np.where(early, -drop, drop)) / 2
        return etcstat.Traces.from_quality(confidence, quality, **options)
    if setting == "cohort":
        options["cohorts"] = rng.random(size) < 0.1
        lost = np.where(options["cohorts"], lost, rng.random(size) < 0.1)
    if setting == "later":
        options["lengths"] = rng.choice([1, STEPS + 1], size)
    labels = np.where(lost | (setting != "unlabelled"), 0, np.nan)
    if setting == "groups":
        options["groups"] = new_ids(rng, size)[rows]
    return etcstat.Traces(confidence[rows], (early & lost[:, None])[rows], labels[rows], **options)


def updates_until_alarm(seed: int, setting: str, mean: float) -> float:
    """Infinite if there is none in SETTING_UPDATES."""
    rng = np.random.default_rng([list(SETTINGS).index(setting), round(100 * mean), seed])
    monitor = etcstat.Monitor(
        etcstat.StoppingRule([0.5], open_ended=True) if setting == "later" else RULE,
        alpha=0.1,
        level=LEVEL,
        risk="net" if setting == "graded" else "gap",
        also=[etcstat.Claim(0.1, cohort=True)] if setting == "cohort" else [],
    )
    for count in range(1, SETTING_UPDATES + 1):
        if monitor.update(audit_in(setting, rng, mean)):
            return count
    return np.inf


def settings_table(run, runs: int) -> str:
    rows = []
    for setting, description in SETTINGS.items():
        kept, broken = (run(updates_until_alarm, runs, setting=setting, mean=m) for m in (0.1, 0.2))
        alarms = int(np.isfinite(kept).sum())
        test = stats.binomtest(alarms, runs, LEVEL, alternative="greater")
        assert test.pvalue > 1e-5, f"Too many false alarms: {alarms} in {setting}"
        rows.append([description, alarms, f"{np.median(broken) * SETTING_BATCH:,.0f}"])
    return markdown_table(["Setting", f"False alarms in {runs:,}", "Median delay"], rows)


def main() -> None:
    parser = make_parser(__doc__)
    parser.add_argument("--runs", type=int, default=200, help="for each setting and each delay")
    parser.add_argument("--workers", type=int, help="processes (default: one on each core)")
    options = parser.parse_args()
    figure, ax = pyplot.subplots(layout="constrained")
    delay_rows, alarm_rows, alphas = [], [], (0.01, 0.1, 0.3)
    long_runs = max(options.runs // 5, 1)  # For each risk, control and alpha.
    with ProcessPoolExecutor(options.workers) as executor:

        def run(function, runs, **arguments):
            return list(executor.map(partial(function, **arguments), range(runs), chunksize=20))

        write_table(options.out, "monitor_settings", settings_table(run, options.runs))
        for history, control in product((0, 50_000), ("conditional", "marginal")):
            delays = run(delay, options.runs, history=history, control=control)
            quantiles = np.percentile(delays, [50, 90])
            delay_rows.append([f"{history:,}", control, *map("{:,.0f}".format, quantiles)])
            ax.ecdf(delays, label=f"{control}, after {history:,} sequences at 0.07")
        for risk in ("gap", "disagreement", "net", "custom"):
            for control in ("conditional", "marginal"):
                watch = partial(run, raises_false_alarm, long_runs, risk=risk, control=control)
                counts = [sum(watch(alpha=alpha)) for alpha in alphas]
                alarm_rows.append([risk, control, *(f"{k} of {long_runs}" for k in counts)])
                test = stats.binomtest(max(counts), long_runs, LEVEL, alternative="greater")
                assert test.pvalue > 1e-5, f"Too many false alarms: {alarm_rows[-1]}"

    header = ["Earlier sequences", "Control", "Median delay", "90th percentile"]
    write_table(options.out, "monitor_delays", markdown_table(header, delay_rows))
    header = ["Risk", "Control", *(f"α = {alpha}" for alpha in alphas)]
    write_table(options.out, "monitor_false_alarms", markdown_table(header, alarm_rows))
    ax.set(xlabel="Sequences since the gap rose to 0.15", ylabel="Share of runs with an alarm")
    ax.legend()
    write_figure(options.out, "monitor_delays", figure)


if __name__ == "__main__":
    main()
