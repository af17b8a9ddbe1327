"""Confidence scores, from class probabilities of shape (..., K) or from votes. Higher means surer.

A score of probabilities is computed in float64 and gives the same bits for one vector as for a
batch, so a rule sees live exactly the scores that it was calibrated on. A NaN among the
probabilities gives NaN.
"""

from __future__ import annotations

from typing import TYPE_CHECKING, Any

import numpy as np

from etcstat._base.arrays import Array, as_floats
from etcstat._data.votes import leader_and_lead

if TYPE_CHECKING:
    from collections.abc import Hashable, Iterator, Sequence

    from numpy.typing import ArrayLike

__all__ = ["margin", "negative_entropy", "top_probability", "vote_lead"]


def top_probability(probabilities: ArrayLike) -> Any:
    """The probability of the likeliest class.

    >>> print(top_probability([0.25, 0.625, 0.125]))
    0.625
    """
    return _checked(probabilities).max(axis=-1)


def margin(probabilities: ArrayLike) -> Any:
    """The lead of the likeliest class over the next.

    >>> print(margin([0.25, 0.625, 0.125]))
    0.375
    """
    ordered = np.partition(_checked(probabilities), -2, axis=-1)
    return ordered[..., -1] - ordered[..., -2]


def negative_entropy(probabilities: ArrayLike) -> Any:
    """The sum of p log p, in nats: 0 when one class is certain, -log K when none is favoured.

    >>> print(negative_entropy([0.5, 0.5, 0.0]).round(3))
    -0.693
    """
    array = _checked(probabilities)
    return (array * np.log(np.where(array > 0, array, 1.0))).sum(axis=-1)


class _Lead(int):
    """A number, like every score, that also knows whose lead it is."""

    leader: Any

    def __iter__(self) -> Iterator[Any]:
        return iter((self.leader, int(self)))


def vote_lead(answers: Sequence[Hashable] | ArrayLike) -> _Lead:
    """The lead in votes of the commonest answer so far over the runner-up.

    `answers` are one sequence's samples, in order. Among ties the earliest to appear leads, and a
    missing answer (None, NaN or "") is no vote, just as in `Traces.from_votes`. The result is an
    integer. Its `leader` is the leading answer, or None before the first vote, and it unpacks as
    ``leader, lead``.

    Examples
    --------
    >>> lead = vote_lead(["12", "7", "7", None, "7"])
    >>> lead, lead.leader
    (2, '7')
    """
    leader, votes = leader_and_lead(answers)
    lead = _Lead(votes)
    lead.leader = leader
    return lead


def _checked(probabilities: ArrayLike) -> Array:
    # C order fixes the order of summation.
    array = np.asarray(as_floats(probabilities, "probabilities"), np.float64, order="C")
    if array.ndim == 0 or array.shape[-1] < 2:
        raise ValueError(
            f"probabilities must have shape (..., K) with K >= 2 classes, not {array.shape}. "
            "For one class's probability p, pass np.stack([1 - p, p], axis=-1)."
        )
    if (outside := array[(array < 0) | (array > 1.001)]).size:
        raise ValueError(
            f"probabilities must lie in [0, 1], not {outside[0]:g}. For logits, apply a softmax "
            "first; for percentages, pass probabilities / 100."
        )
    return array
