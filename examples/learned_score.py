"""Stop earlier with a learned score: the chance that stopping now loses nothing.

Linear models read Fashion-MNIST images from the top, two rows of pixels a step. A second model
learns when to trust them.

The rows that train the second model must not test the rule. The score has adapted to their losses,
so they look safer than new rows will be, and the certificate would be false. They may still
propose candidates, since the guarantee asks nothing of the proposer: pass them as `screening=`.
"""

import argparse
import gzip
from pathlib import Path

import numpy as np
from sklearn.discriminant_analysis import LinearDiscriminantAnalysis
from sklearn.ensemble import HistGradientBoostingClassifier
from sklearn.model_selection import GroupKFold, cross_val_predict

import etcstat

STEPS, PIXELS_PER_STEP = 14, 2 * 28


def load_images(folder: Path) -> tuple[np.ndarray, np.ndarray]:
    pixels, labels = (
        np.frombuffer(gzip.decompress((folder / f"train-{name}-ubyte.gz").read_bytes()), np.uint8)
        for name in ("images-idx3", "labels-idx1")
    )
    return pixels[16:].reshape(-1, 28 * 28), labels[8:]  # Past the files' headers.


def seen_by(step: int, images: np.ndarray) -> np.ndarray:
    return images[:, : step * PIXELS_PER_STEP] / 255


def record(classifiers, images, labels) -> etcstat.Traces:
    probabilities = [
        c.predict_proba(seen_by(step, images)) for step, c in enumerate(classifiers, 1)
    ]
    return etcstat.Traces.from_probabilities(np.stack(probabilities, axis=1), labels)


def features(confidence: np.ndarray, predictions: np.ndarray) -> np.ndarray:
    """For each cell: the step, the confidence, the class, and how long it has held.

    None of them looks at a later step, so live code can compute the same.
    """
    steps = np.broadcast_to(np.arange(1, confidence.shape[1] + 1), confidence.shape)
    changed = np.diff(predictions, axis=1, prepend=-1) != 0
    held = steps - np.maximum.accumulate(steps * changed, axis=1) + 1
    return np.stack([steps, confidence, predictions, held], axis=-1).reshape(-1, 4)


def learn_score(screening: etcstat.Traces):
    """The score as a function of the steps so far, and its values on the screening rows."""
    model = HistGradientBoostingClassifier(max_depth=4, categorical_features=[2], random_state=0)
    x, is_safe = features(screening.confidence, screening.predictions), screening.losses() == 0
    # Scores from the other folds show the proposer what new rows will look like.
    folds = {"cv": GroupKFold(5), "groups": np.arange(len(screening)).repeat(STEPS)}
    out_of_fold = cross_val_predict(model, x, is_safe.ravel(), method="decision_function", **folds)
    model.fit(x, is_safe.ravel())

    def score(confidence, predictions):
        return model.decision_function(features(confidence, predictions)).reshape(confidence.shape)

    return score, out_of_fold.reshape(is_safe.shape)


def run_live(classifiers, score, rule, images) -> tuple[np.ndarray, np.ndarray]:
    """The steps read and the answers. An image that has stopped is read no further."""
    confidence, predictions = np.zeros((len(images), STEPS)), np.zeros((len(images), STEPS), int)
    times, running = np.zeros(len(images), int), np.arange(len(images))
    for step, classifier in enumerate(classifiers, start=1):
        if len(running) == 0:
            break
        probabilities = classifier.predict_proba(seen_by(step, images[running]))
        confidence[running, step - 1] = etcstat.scores.top_probability(probabilities)
        predictions[running, step - 1], times[running] = probabilities.argmax(axis=1), step
        scores = score(confidence[running, :step], predictions[running, :step])[:, -1]
        running = running[~rule.should_stop(step, scores)]
    return times, predictions[np.arange(len(images)), times - 1]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    add = parser.add_argument
    add(
        "folder",
        nargs="?",
        type=Path,
        default="/usr/share/datasets/fashion-mnist",
        help="Fashion-MNIST's training files (default: where dataset-fashion-mnist puts them)",
    )
    add("--count", type=int, default=40_000, help="the most images to use")
    add("--alpha", type=float, default=0.1)
    options = parser.parse_args()
    if not options.folder.is_dir():
        parser.error(f"{options.folder} is missing. Try: apt-get install dataset-fashion-mnist")
    quarters = (np.array_split(array[: options.count], 4) for array in load_images(options.folder))
    (images, labels), *parts, held_out = zip(*quarters, strict=True)

    classifiers = [
        LinearDiscriminantAnalysis(solver="lsqr", shrinkage=0.05).fit(seen_by(step, images), labels)
        for step in range(1, STEPS + 1)
    ]
    screening, test = (record(classifiers, *part) for part in parts)
    learned, learned_on_screening = learn_score(screening)

    images, labels = held_out
    full_right = classifiers[-1].predict(seen_by(STEPS, images)) == labels
    print(f"On {len(images):,} held-out images  Time used  Accuracy    Gap")
    row = "{:25}{:11.1%}{:10.1%}{:7.3f}".format
    print(row("Reading everything", 1, full_right.mean(), 0))
    for name, score, on_screening in [
        ("Top probability", lambda confidence, _: confidence, screening.confidence),
        ("Learned score", learned, learned_on_screening),
    ]:
        rule = etcstat.calibrate(
            test.with_confidence(score(test.confidence, test.predictions)),
            screening=screening.with_confidence(on_screening),
            alpha=options.alpha,
        ).rule
        times, answers = run_live(classifiers, score, rule, images)
        right = answers == labels
        print(row(name, times.mean() / STEPS, right.mean(), np.mean(full_right & ~right)))


if __name__ == "__main__":
    main()
