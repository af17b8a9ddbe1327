"""Stop a LightGBM model after the trees that an image needs, and time that against plain predict.

A step is five more rounds of boosting. Looking at the scores so far takes one more call into the
model, so each look is a probe, whose price depends on the size of the batch.
"""

import argparse
import timeit
from functools import partial

import lightgbm
import numpy as np
from learned_score import add_folder, load_images

import etcstat

ROUNDS_PER_STEP, REPEATS = 5, 7


def scores_between(booster, features, after: int, step: int) -> np.ndarray:
    """What the steps past `after`, up to `step`, add to the raw score of each class."""
    first, count = after * ROUNDS_PER_STEP, (step - after) * ROUNDS_PER_STEP
    return booster.predict(features, first, count, raw_score=True, num_threads=1)


def margin(scores: np.ndarray) -> np.ndarray:
    ordered = np.sort(scores, axis=-1)
    return ordered[..., -1] - ordered[..., -2]


def server(booster, rule: etcstat.StoppingRule):
    """A function from a batch to its answers. One call runs all the trees between two probes."""
    probed = [step for step in range(1, rule.n_steps + 1) if rule.probes(step)]

    def predict(features: np.ndarray) -> np.ndarray:
        answers, running = np.empty(len(features), int), np.arange(len(features))
        scores, after = 0, 0
        for step in probed:
            scores = scores + scores_between(booster, features[running], after, step)
            answers[running], after = scores.argmax(axis=1), step
            if step == rule.n_steps:
                break
            goes_on = ~rule.should_stop(step, margin(scores))
            running, scores = running[goes_on], scores[goes_on]
            if len(running) == 0:
                break
        return answers

    return predict


def seconds(ways: list, features: np.ndarray, size: int) -> np.ndarray:
    """For each way and row, in batches of `size`. The ways take turns, as clock speeds drift."""
    batches = [features[start : start + size] for start in range(0, len(features), size)]

    def one_pass(predict) -> float:
        return timeit.timeit(lambda: list(map(predict, batches)), number=1) / len(features)

    return np.median([[one_pass(way) for way in ways] for _ in range(REPEATS)], axis=0)


def prices(booster, n_steps: int, features: np.ndarray, size: int) -> dict:
    """Time the live loop itself: stopping at some fixed steps, and probing at all of them."""
    steps, ends = np.arange(1, n_steps + 1), np.unique(np.geomspace(1, n_steps, 5).round())
    thresholds = [np.where(steps < end, np.inf, -np.inf) for end in ends]
    rules = map(etcstat.StoppingRule, [*thresholds, np.full(n_steps, 1e300)])
    *until, probing = seconds([server(booster, rule) for rule in rules], features, size)
    probe = max(probing - until[-1], 0) / (n_steps - 1)
    cost = np.maximum.accumulate(np.interp(steps, ends, np.maximum(np.array(until) - probe, 0)))
    return {"cost": cost, "probe_cost": probe}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    add_folder(parser)
    parser.add_argument("--count", type=int, default=4000, help="to calibrate on, and to hold out")
    parser.add_argument("--steps", type=int, default=60)
    parser.add_argument("--alpha", type=float, default=0.02)
    options = parser.parse_args()
    images, labels = load_images(options.folder)
    features = images.reshape(-1, 7, 4, 7, 4).mean(axis=(2, 4)).reshape(-1, 49)
    n, n_steps = options.count, options.steps
    calibration, held_out, training = slice(n), slice(n, 2 * n), slice(2 * n, 6 * n)

    settings = {"objective": "multiclass", "num_class": 10, "learning_rate": 0.05, "verbose": -1}
    data = lightgbm.Dataset(features[training], labels[training])
    booster = lightgbm.train(settings, data, n_steps * ROUNDS_PER_STEP)
    added = [scores_between(booster, features[calibration], s, s + 1) for s in range(n_steps)]
    scores = np.stack(added, axis=1).cumsum(axis=1)
    recorded = margin(scores), scores.argmax(axis=2), labels[calibration]
    calibrate = partial(etcstat.calibrate, alpha=options.alpha, control="marginal")

    def plain(batch: np.ndarray, **options) -> np.ndarray:
        return booster.predict(batch, num_threads=1, **options).argmax(axis=1)

    # LightGBM stops where the margin is above its threshold, and a rule where it reaches it.
    single = calibrate(etcstat.Traces(*recorded), method="single")
    early_stop = partial(
        plain,
        pred_early_stop=True,
        pred_early_stop_freq=ROUNDS_PER_STEP,
        pred_early_stop_margin=np.nextafter(np.clip(single.rule.thresholds[0], 0, 1e300), 0),
    )
    rows, truth = features[held_out], labels[held_out]
    assert (early_stop(rows) == server(booster, single.rule)(rows)).all()

    is_right = plain(rows) == truth
    print(f"Plain predict is right on {is_right.mean():.1%} of {n:,} held-out images.")
    print(f"{'Batch':>5}  {'Way':16}{'Microseconds':>13}{'Measured':>10}{'Forecast':>10}{'Gap':>7}")
    for size in 1, n:
        timed = slice(max(size, 400))
        priced = prices(booster, n_steps, features[calibration][timed], size)
        certificate = calibrate(etcstat.Traces(*recorded, **priced))
        ways = {
            "Plain predict": (plain, 1.0),
            "Rule with probes": (server(booster, certificate.rule), certificate.cost_used),
            "pred_early_stop": (early_stop, None),
        }
        times = seconds([predict for predict, _ in ways.values()], rows[timed], size)
        for (name, (predict, forecast)), taken in zip(ways.items(), times, strict=True):
            share, gap = taken / times[0], is_right & (predict(rows) != truth)
            expected = "" if forecast is None else f"{forecast:.2f}"
            print(
                f"{size:5}  {name:16}{1e6 * taken:13.1f}{share:10.2f}{expected:>10}"
                f"{gap.mean():7.3f}"
            )


if __name__ == "__main__":
    main()
