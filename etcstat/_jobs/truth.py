"""The true risks of rules on a finite population."""

import numpy as np

from etcstat._base.arrays import Array
from etcstat._base.record import Record, lengths_of
from etcstat._guarantee.claims import members_of
from etcstat._guarantee.columns import OVERALL, first_columns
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
        self._cells_before = np.arange(len(population)) * population.n_steps - 1

        risks = [resolve_risk(population, claim.risk) for claim in claims]
        losses = {risk: losses_of(population, risk).ravel() for risk in set(risks)}
        masks = [members_of(population, claim) for claim in claims]
        rows = [slice(None) if mask is None else np.flatnonzero(mask) for mask in masks]
        self._claims = list(zip(rows, [losses[risk] for risk in risks], strict=True))
        self._is_marginal = np.array([claim.control == "marginal" for claim in claims])

    def of(self, rule: StoppingRule) -> tuple[Array, float]:
        """The (claims, T) accumulated risks, NaN where nothing is promised, and the time used."""
        width = self._sample.record.n_steps
        times = self._sample.scored_by(rule.scorer).halt_times(rule.thresholds)
        columns, cells = first_columns(times, self._lengths, width), self._cells_before + times
        sums = np.empty((2, len(self._claims), width))
        for index, (rows, losses) in enumerate(self._claims):
            weights = self._weights[rows]
            sums[0, index] = np.bincount(columns[rows], losses.take(cells[rows]) * weights, width)
            sums[1, index] = np.bincount(columns[rows], weights, width)
        risks = ratio(*sums.cumsum(axis=-1))
        risks[self._is_marginal, :OVERALL] = np.nan
        return risks, float((times / self._lengths * self._weights).sum() / self._weights.sum())
