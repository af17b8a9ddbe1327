"""Slow, obvious twins of the kernels, written from the definitions."""

import math

import numpy as np

from etcstat._data.record import lengths_of


def halt_time(scores, length, thresholds):
    for step, threshold in enumerate(thresholds[: length - 1]):
        if threshold != math.inf and float(scores[step]) >= threshold:
            return step + 1
    return length


def halt_times(sample, thresholds):
    confidence, lengths = sample.record.confidence, lengths_of(sample.record)
    return [halt_time(confidence[row], lengths[row], thresholds) for row in sample.rows]


def terms(loss, bets):
    """What one halt adds to each sum, rounded against the candidate."""
    loss = math.ceil(loss * 2**24) / 2**24
    logs = [math.floor(math.log(1 - bet * loss) * 2**24) / 2**24 for bet in bets]
    return [1, max(loss, 0), max(-loss, 0), math.ceil(loss**2 * 2**24) / 2**24, *logs]


def counts(sample, thresholds, bets=()):
    """Those sums among the rows cut short by each step, and last among all rows."""
    width, losses, lengths = len(thresholds), sample.record.losses(), lengths_of(sample.record)
    table = np.zeros((4 + len(bets), width))
    for row, time in zip(sample.rows, halt_times(sample, thresholds), strict=True):
        loss = float(losses[row, time - 1])
        for step in range(1, width + 1):
            if step == width or (time <= step and time < lengths[row]):
                table[:, step - 1] += terms(loss, bets)
    return table


def screen(sample, grid, alpha):
    thresholds = np.full(lengths_of(sample.record, sample.rows).max(), np.inf)
    for step in range(len(thresholds) - 1):
        for value in [*grid, np.inf]:
            thresholds[step] = value
            halts, losses, gains, _ = counts(sample, thresholds)[:, step]
            if halts > 0 and (losses - gains) / halts <= alpha:
                break
    return thresholds


def outcomes(bins, cuts, *tables):
    """For each row that the cuts stop: the step, and each table's entry there."""
    stopped = [(np.flatnonzero(bins[:, row] > cuts), row) for row in range(bins.shape[1])]
    return [(s[0], *(float(t[s[0], row]) for t in tables)) for s, row in stopped if len(s)]


def z_score(halts, losses, squares, forecast):
    alpha, sigmas, ratio = forecast
    on_test = [ratio * max(alpha * halts - losses + squares, 0), ratio * squares + 1]
    lead = (math.sqrt(on_test[0]) - math.sqrt(on_test[1])) / (math.sqrt(1 - alpha) / 2)
    return (lead - sigmas) / math.sqrt(1 + ratio)


def sums_by(step, bins, losses, squares, cuts):
    """The halts, losses and squares of the rows that the cuts stop by that step."""
    rows = [(1, *sums) for halt, *sums in outcomes(bins, cuts, losses, squares) if halt <= step]
    return np.sum([(0, 0, 0), *rows], axis=0)


def probes_paid(bins, prices, cuts, never):
    """By each row."""
    paid = np.zeros(bins.shape[1])
    for row in range(bins.shape[1]):
        for step in np.flatnonzero(cuts < never):
            paid[row] += prices[step, row]
            if bins[step, row] > cuts[step]:
                break
    return paid


def cheapest_cuts(bins, penalties, savings, prices, reach, factor, never):
    cuts, paid = np.full(len(bins), never), prices if len(prices) else np.zeros(bins.shape)

    def gains(step, cut):
        """By each row, if this is the first step that may stop it."""
        cuts[step] = cut
        stops = [outcomes(bins[:, [r]], cuts, penalties[:, [r]], savings[:, [r]]) for r in rows]
        saved = [sum(saved - factor * penalty for _, penalty, saved in stop) for stop in stops]
        return saved - probes_paid(bins, paid, cuts, never)

    rows = range(bins.shape[1])
    for step in reversed(range(len(bins))):
        unprobed = gains(step, never)
        by_cut = [*(gains(step, cut) for cut in range(never)), unprobed - paid[step]]
        best = never - np.argmax(np.sum(by_cut, axis=1)[::-1])
        earns = not len(prices) or (by_cut[best] - unprobed)[reach >= step].sum() > 0
        cuts[step] = best if earns else never
    return cuts


def raise_until_safe(bins, losses, squares, forecast, least_safety, never, floor):
    cuts = floor.copy()
    for step in range(len(bins)):
        while cuts[step] < never:
            if z_score(*sums_by(step, bins, losses, squares, cuts), forecast) >= least_safety:
                break
            cuts[step] += 1
    return cuts
