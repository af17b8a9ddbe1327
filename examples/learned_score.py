"""Stop earlier with method="learned", and serve the rule on a batch that shrinks.

Linear models read Fashion-MNIST images from the top, two rows of pixels a step. A learned rule
also looks at which class they predict, and at how steady that answer has been.
"""

import argparse
import gzip
from pathlib import Path

import numpy as np
from sklearn.discriminant_analysis import LinearDiscriminantAnalysis

import etcstat

STEPS, PIXELS_PER_STEP = 14, 2 * 28


def add_folder(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "folder",
        nargs="?",
        type=Path,
        default="/usr/share/datasets/fashion-mnist",
        help="Fashion-MNIST's training files (default: where dataset-fashion-mnist puts them)",
    )


def load_images(folder: Path) -> tuple[np.ndarray, np.ndarray]:
    if not folder.is_dir():
        raise SystemExit(f"{folder} is missing. Try: apt-get install dataset-fashion-mnist")
    pixels, labels = (
        np.frombuffer(gzip.decompress((folder / f"train-{name}-ubyte.gz").read_bytes()), np.uint8)
        for name in ("images-idx3", "labels-idx1")
    )
    return pixels[16:].reshape(-1, 28 * 28), labels[8:]  # Past the files' headers.


def seen_by(step: int, images: np.ndarray) -> np.ndarray:
    return images[:, : step * PIXELS_PER_STEP] / 255


def run_live(classifiers, rule, images) -> tuple[np.ndarray, np.ndarray]:
    """The steps read and the answers. An image that has stopped is read no further."""
    batch, answers = rule.stream(len(images)), np.zeros(len(images), int)
    while len(rows := batch.running):
        probabilities = classifiers[batch.step].predict_proba(seen_by(batch.step + 1, images[rows]))
        answers[rows] = probabilities.argmax(axis=1)
        batch.should_stop(etcstat.scores.top_probability(probabilities), answers[rows])
    return batch.halt_times, answers


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    add = parser.add_argument
    add_folder(parser)
    add("--count", type=int, default=30_000, help="the most images to use")
    add("--alpha", type=float, default=0.1)
    options = parser.parse_args()
    thirds = (np.array_split(array[: options.count], 3) for array in load_images(options.folder))
    training, calibration, held_out = zip(*thirds, strict=True)

    images, labels = training
    classifiers = [
        LinearDiscriminantAnalysis(solver="lsqr", shrinkage=0.05).fit(seen_by(step, images), labels)
        for step in range(1, STEPS + 1)
    ]
    images, labels = calibration
    outputs = [c.predict_proba(seen_by(step, images)) for step, c in enumerate(classifiers, 1)]
    traces = etcstat.Traces.from_probabilities(np.stack(outputs, axis=1), labels)

    images, labels = held_out
    full_right = classifiers[-1].predict(seen_by(STEPS, images)) == labels
    print(f"On {len(images):,} held-out images  Time used  Accuracy    Gap")
    row = "{:25}{:11.1%}{:10.1%}{:7.3f}".format
    print(row("Reading everything", 1, full_right.mean(), 0))
    for method in ("auto", "learned"):
        certificate = etcstat.calibrate(traces, alpha=options.alpha, method=method)
        times, answers = run_live(classifiers, certificate.rule, images)
        right = answers == labels
        gap = np.mean(full_right & ~right)
        print(row(f'method="{method}"', times.mean() / STEPS, right.mean(), gap))
    print(f"\n{certificate}")


if __name__ == "__main__":
    main()
