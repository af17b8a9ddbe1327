"""How a sequence is known again: by hashes of its scores."""

import numpy as np

from etcstat._base.arrays import Array

_SCRAMBLER = np.uint64(0x9E3779B97F4A7C15)


def fingerprints(scores: Array) -> Array:
    """A hash of each row of an (n, k) array. As float32, copies match whatever their type."""
    with np.errstate(over="ignore", under="ignore"):
        rounded = scores.astype(np.float32) + np.float32(0)  # Adding 0 turns -0 to 0.
    prints = np.zeros(len(rounded), np.uint64)
    for column in rounded.view(np.uint32).T:
        prints ^= column
        prints *= _SCRAMBLER
        prints ^= prints >> np.uint64(29)
    return prints
