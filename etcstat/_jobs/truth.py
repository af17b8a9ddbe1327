"""The true risks of rules on a finite population."""

import numpy as np

from etcstat._base.arrays import Array
from etcstat._base.jit import kernel
from etcstat._data.record import Record, lengths_of
from etcstat._guarantee.claims import members_of
from etcstat._guarantee.columns import OVERALL
from etcstat._guarantee.losses import losses_of, resolve_risk
from etcstat._guarantee.outcomes import group_weights, ratio
from etcstat._guarantee.promise import Claim
from etcstat._guarantee.sample import Sample
from etcstat.rule import StoppingRule


class Truth:
    """Holds all that no rule can change, so that each further rule takes one pass over the rows."""

    def __init__(self, population: Record, claims: tuple[Claim, ...]) -> None:
        self._sample, self._lengths = Sample.of(population), lengths_of(population)
        weights = group_weights(population)
        self._weights = np.ones(len(population)) if weights is None else weights

        risks = [resolve_risk(population, claim.risk) for claim in claims]
        losses = {risk: np.ascontiguousarray(losses_of(population, risk)) for risk in set(risks)}
        masks = [members_of(population, claim) for claim in claims]
        self._claims = [
            (losses[risk], self._weights if mask is None else self._weights * mask)
            for risk, mask in zip(risks, masks, strict=True)
        ]
        self._is_marginal = np.array([claim.control == "marginal" for claim in claims])

    def of(self, rule: StoppingRule) -> tuple[Array, float]:
        """The (claims, T) accumulated risks, NaN where nothing is promised, and the time used."""
        times = self._sample.scored_by(rule.scorer).halt_times(rule.thresholds)
        sums = np.zeros((len(self._claims), 2, self._sample.record.n_steps))
        for (losses, weights), by_column in zip(self._claims, sums, strict=True):
            add_halts(times, self._lengths, losses, weights, by_column)
        risks = ratio(*sums.cumsum(axis=-1).swapaxes(0, 1))
        risks[self._is_marginal, :OVERALL] = np.nan
        return risks, float((times / self._lengths * self._weights).sum() / self._weights.sum())


@kernel
def add_halts(times: Array, lengths: Array, losses: Array, weights: Array, sums: Array) -> None:
    """Add each row's weighted loss, and its weight, to the first column that covers it.

    `losses` is (n, T), `sums` is (2, T), and the others are (n,).
    """
    for row in range(len(times)):
        step = times[row] - 1
        column = np.uint64(step if times[row] < lengths[row] else sums.shape[1] - 1)
        sums[0, column] += losses[row, np.uint64(step)] * weights[row]
        sums[1, column] += weights[row]
