"""Tell winter days from summer days by Italy's power demand, before the day is over.

aeon's TEASER and etcstat decide when to stop the very same classifiers, one for every third hour.
TEASER promises nothing, and needs no data beyond the training set; etcstat needs calibration days.
"""

import argparse

import numpy as np
from aeon.classification.early_classification import TEASER
from aeon.classification.interval_based import TimeSeriesForestClassifier
from aeon.datasets import load_italy_power_demand

import etcstat

HOURS = [3, 6, 9, 12, 15, 18, 21, 24]


def record(classifiers, days, labels) -> etcstat.Traces:
    probabilities = [
        classifier.predict_proba(days[..., :hour])
        for classifier, hour in zip(classifiers, HOURS, strict=True)
    ]
    return etcstat.Traces.from_probabilities(
        np.stack(probabilities, axis=1), labels, classes=classifiers[0].classes_
    )


def run_live(classifiers, rule, days) -> tuple[np.ndarray, np.ndarray]:
    """The hours read and the answers. A day that has stopped is never classified again."""
    hours, answers = np.zeros(len(days)), np.empty(len(days), classifiers[0].classes_.dtype)
    running = np.arange(len(days))
    for step, (classifier, hour) in enumerate(zip(classifiers, HOURS, strict=True), start=1):
        if len(running) == 0:
            break
        probabilities = classifier.predict_proba(days[running, :, :hour])
        hours[running], answers[running] = hour, classifier.classes_[probabilities.argmax(axis=1)]
        running = running[~rule.should_stop(step, etcstat.scores.top_probability(probabilities))]
    return hours, answers


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--alpha", type=float, default=0.1)
    parser.add_argument("--trees", type=int, default=100)
    options = parser.parse_args()

    forest = TimeSeriesForestClassifier(n_estimators=options.trees)
    teaser = TEASER(forest, classification_points=HOURS, random_state=0)
    classifiers = teaser.fit(*load_italy_power_demand(split="train")).estimators_

    days, labels = load_italy_power_demand(split="test")
    order = np.random.default_rng(0).permutation(len(days))
    calibration, held_out = np.split(order, [2 * len(days) // 3])
    traces = record(classifiers, days[calibration], labels[calibration])
    certificate = etcstat.calibrate(traces, alpha=options.alpha)
    print(certificate)

    days, labels = days[held_out], labels[held_out]
    teaser_answers, _ = teaser.predict(days)
    teaser_hours = np.take(HOURS, teaser.state_info[:, 0])
    full_answers = classifiers[-1].classes_[classifiers[-1].predict_proba(days).argmax(axis=1)]
    results = {
        "Whole day": (np.full(len(days), 24), full_answers),
        "TEASER": (teaser_hours, teaser_answers),
        "etcstat": run_live(classifiers, certificate.rule, days),
    }
    print(f"\nOn {len(days)} held-out days   Hours read  Accuracy    Gap  Gap at the worst step")
    for name, (hours, answers) in results.items():
        lost = (full_answers == labels) & (answers != labels)
        worst = max(lost[hours <= hour].mean() for hour in np.unique(hours))
        accuracy = np.mean(answers == labels)
        print(f"{name:22}{hours.mean():11.1f}{accuracy:10.1%}{lost.mean():7.3f}{worst:23.3f}")


if __name__ == "__main__":
    main()
