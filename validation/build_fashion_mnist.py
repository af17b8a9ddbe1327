"""Rebuild the bundled traces. Needs scikit-learn and the four Fashion-MNIST files.

Debian's dataset-fashion-mnist package installs those files in the default folder.
"""

import argparse
import gzip
from pathlib import Path

import numpy as np
from numpy.typing import NDArray
from sklearn.neural_network import MLPClassifier

import etcstat

SIDE = 28
EPOCHS = 20
TARGET = Path(__file__).parents[1] / "etcstat" / "datasets" / "fashion_mnist.npz"


def read_images(folder: Path, part: str) -> tuple[NDArray, NDArray]:
    def read(name: str, header_bytes: int) -> NDArray:
        content = gzip.decompress((folder / f"{part}-{name}-ubyte.gz").read_bytes())
        return np.frombuffer(content, np.uint8, offset=header_bytes)

    images = read("images-idx3", 16).reshape(-1, SIDE, SIDE).astype(np.float32) / 255
    return images, read("labels-idx1", 8)


def top_rows(images: NDArray, n_rows: NDArray) -> NDArray:
    """The features after reading `n_rows` rows: the rest blanked, and which rows were read."""
    seen = np.arange(SIDE) < n_rows[:, None]
    return np.hstack([(images * seen[:, :, None]).reshape(len(images), -1), seen])


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", nargs="?", type=Path, default="/usr/share/datasets/fashion-mnist")
    folder = parser.parse_args().folder

    rng = np.random.default_rng(0)
    images, labels = read_images(folder, "train")
    network = MLPClassifier((128,), random_state=0)
    for _ in range(EPOCHS):
        n_rows = rng.integers(1, SIDE + 1, len(images))
        network.partial_fit(top_rows(images, n_rows), labels, classes=range(10))

    images, labels = read_images(folder, "t10k")
    steps = (np.full(len(images), step) for step in range(1, SIDE + 1))
    probabilities = np.stack([network.predict_proba(top_rows(images, s)) for s in steps], axis=1)
    np.savez_compressed(
        TARGET,
        confidence=probabilities.max(axis=-1).astype(np.float16),
        predictions=probabilities.argmax(axis=-1).astype(np.uint8),
        labels=labels,
        score="top_probability",
    )
    accuracy = np.mean(etcstat.Traces.load(TARGET).predictions[:, -1] == labels)
    print(f"Wrote {TARGET.stat().st_size:,} bytes; the full-input accuracy is {accuracy:.1%}.")


if __name__ == "__main__":
    main()
