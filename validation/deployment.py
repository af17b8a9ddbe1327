"""What a deployment spends on a stream of requests, audits included.

Requests are drawn with replacement from each set, so the true risks are known. The deployment
begins with a rule from 500 labelled rows. Its rival keeps that rule, and audits 1% to watch it.
"""

import tempfile
from pathlib import Path

import numpy as np

import etcstat
from validation.common import load_folder, make_parser, markdown_table, write_table

PROMISE = {"alpha": 0.05, "delta": 0.05, "risk": "gap"}
FIRST_ROWS, UPDATE_EVERY, LEAST_AUDITED = 500, 1000, 0.01


def stream(population: etcstat.Traces, n_requests: int, seed: int, store: Path):
    """The bill so far at each update as a share of the rival's, the share graded, the top risk."""
    rng = np.random.default_rng(seed)
    first = etcstat.calibrate(population[rng.integers(len(population), size=FIRST_ROWS)], **PROMISE)
    live = etcstat.Deployment(store, model="m", rule=first.rule, seed=seed, **PROMISE)
    rows = rng.integers(len(population), size=n_requests).tolist()
    scores, answers = population.confidence.tolist(), population.predictions.tolist()
    graded, rules, read = set(), {first.rule}, np.empty(n_requests)

    def grade(request: int, answer: object) -> bool:
        graded.add(request)
        return bool(answer == population.labels[rows[request]])

    for request, row in enumerate(rows):
        read[request] = live.run(zip(scores[row], answers[row], strict=True), id=request).step
        if (request + 1) % UPDATE_EVERY == 0:
            live.update(grade)
            rules |= {live.rule} - {None}
    kept = np.interp(LEAST_AUDITED, [0, 1], [etcstat.evaluate(first.rule, population).time_used, 1])
    shares = read.cumsum() / np.arange(1, n_requests + 1) / population.n_steps / kept
    risks = [etcstat.evaluate(rule, population).accumulated_risk for rule in rules]
    return shares[UPDATE_EVERY - 1 :: UPDATE_EVERY], len(graded) / n_requests, np.nanmax(risks)


def savings(sets: dict[str, etcstat.Traces], n_requests: int, n_streams: int, folder: Path) -> str:
    rows = []
    for name, population in sets.items():
        runs = [
            stream(population, n_requests, seed, folder / f"{name}-{seed}.db")
            for seed in range(n_streams)
        ]
        shares, graded, risks = map(np.array, zip(*runs, strict=True))
        bill = shares.mean(axis=0)
        (dearer,) = np.nonzero(bill >= 1)
        paid_back = (
            f"{(dearer.max(initial=-1) + 2) * UPDATE_EVERY:,}" if bill[-1] < 1 else "not yet"
        )
        rows.append(
            [name, f"{bill[-1]:.2f}", paid_back, f"{graded.mean():.1%}", f"{risks.max():.3f}"]
        )
    return markdown_table(["Set", "Bill", "Paid back after", "Graded", "Largest risk"], rows)


def main() -> None:
    parser = make_parser(__doc__, folder=True)
    parser.add_argument("--requests", type=int, default=100_000, help="in each stream")
    parser.add_argument("--streams", type=int, default=3, help="for each set")
    options = parser.parse_args()
    sets = load_folder(options.folder, options.sets)
    with tempfile.TemporaryDirectory(ignore_cleanup_errors=True) as folder:
        table = savings(sets, options.requests, options.streams, Path(folder))
    write_table(options.out, "deployment", table)


if __name__ == "__main__":
    main()
