"""Populations for `check_coverage`, each built to strain a guarantee in its own way.

Each function returns `Traces` of `size` sequences, the same for the same `seed`. The traces are the
whole population, so `evaluate` on them gives a rule's true risks.
"""

from __future__ import annotations

import inspect
from typing import TYPE_CHECKING, Any

import numpy as np
from scipy import special

from etcstat._base.arrays import Array
from etcstat._base.checks import check_choice, check_count, check_share, make_rng
from etcstat._data.record import replaced
from etcstat.traces import Traces

if TYPE_CHECKING:
    from etcstat._base.checks import Seed

# These have 10 steps, and strain the main promise.
NAMES = (
    "well_calibrated",
    "overconfident_early",
    "uninformative",
    "heavy_ties",
    "non_monotone",
    "rare_early_halts",
    "long_document",
    "no_slack",
    "no_slack_net",
    "no_slack_two_point",
    "no_slack_continuous",
    "no_slack_steady",
    "no_slack_quality",
    "unequal_lengths",
    "grouped",
)
# These need a claim, or have another number of steps.
MORE_NAMES = ("rare_class", "rare_cohort", "two_steps", "long_tailed_lengths")

__all__ = ["MORE_NAMES", "NAMES", "by_name", *NAMES, *MORE_NAMES]

_SIZE, _STEPS, _CLASSES = 10_000, 10, 4
_MOST_ROWS = 50_000_000


def by_name(name: str, *, alpha: float = 0.1, size: int = _SIZE, seed: Seed = 0) -> Traces:
    """The population with one of the `NAMES` or `MORE_NAMES`, built around `alpha` if it takes one.

    >>> by_name("no_slack", alpha=0.05)
    <Traces: 10,000 sequences of 10 steps, with labels>
    """
    build = globals()[check_choice(name, "name", NAMES + MORE_NAMES)]
    around = {"alpha": alpha} if "alpha" in inspect.signature(build).parameters else {}
    return build(size=size, seed=seed, **around)


def well_calibrated(*, size: int = _SIZE, seed: Seed = 0) -> Traces:
    """Evidence builds up over 10 steps, and the confidence is the exact chance of being right."""
    return _traces(*_evidence(size, make_rng(seed)))


def overconfident_early(*, size: int = _SIZE, seed: Seed = 0) -> Traces:
    """As `well_calibrated`, but a tenth of the sequences are sure of a coin toss at step 1.

    Marginal control can afford to stop them, and so breaks the conditional promise at step 1.
    """
    rng = make_rng(seed)
    confidence, wrong = _evidence(size, rng)
    fooled = rng.random(size) < 0.1
    confidence[fooled, 0] = 0.995
    wrong[fooled, 0] = rng.random(fooled.sum()) < 0.5
    return _traces(confidence, wrong)


def uninformative(*, size: int = _SIZE, seed: Seed = 0) -> Traces:
    """The answers of `well_calibrated`, with a confidence that is pure noise."""
    rng = make_rng(seed)
    _, wrong = _evidence(size, rng)
    return _traces(rng.random(_shape(size)), wrong)


def heavy_ties(*, size: int = _SIZE, seed: Seed = 0) -> Traces:
    """As `well_calibrated`, with the confidence rounded to a tenth and held as float32."""
    confidence, wrong = _evidence(size, make_rng(seed))
    return _traces(confidence.round(1).astype(np.float32), wrong)


def non_monotone(*, size: int = _SIZE, seed: Seed = 0) -> Traces:
    """The surest answers and the least sure are often wrong, and those between them seldom.

    As a threshold falls, the risk first rises, then falls, then rises again.
    """
    rng = make_rng(seed)
    confidence = rng.random(_shape(size))
    wrong = rng.random(confidence.shape) < np.where(abs(confidence - 0.65) < 0.25, 0.01, 0.2)
    wrong[:, -1] = False
    return _traces(confidence, wrong)


def rare_early_halts(*, rate: float = 0.01, size: int = _SIZE, seed: Seed = 0) -> Traces:
    """A share `rate` of the sequences is sure at step 1, where half of all answers are wrong.

    From step 2 on, all are sure and right. A sample of about 1 / `rate` often holds no such
    sequence, which catches a calibrator that skips the steps at which nothing halted.
    """
    rng = make_rng(seed)
    confidence, wrong = np.full(_shape(size), 0.9), np.zeros(_shape(size), bool)
    confidence[np.ceil(check_share(rate, "rate") * size).astype(int) :, 0] = 0.0
    wrong[::2, 0] = True
    return _traces(confidence, wrong)[rng.permutation(size)]


def long_document(*, size: int = _SIZE, seed: Seed = 0) -> Traces:
    """Questions with four options on a document of 10 parts; the full accuracy is near 52%.

    The model guesses, and now and then changes its guess, until it meets the passage that
    settles the question. For many questions it never does. Its confidence is a noisy sign of that.
    """
    rng, shape = make_rng(seed), _shape(size)
    passage = np.where(rng.random(size) < 0.36, rng.integers(_STEPS, size=size), _STEPS)
    knows = np.arange(_STEPS) >= passage[:, None]
    guesses = np.cumsum(rng.random(shape) < 0.15, axis=1) + rng.integers(_CLASSES, size=(size, 1))
    noise = rng.normal(size=(size, 1)) + 0.5 * rng.normal(size=shape)
    confidence = 0.25 + 0.75 * special.expit(1.5 * knows + noise)
    return _traces(confidence, np.where(knows, 0, guesses % _CLASSES))


def no_slack(alpha: float = 0.1, *, size: int = _SIZE, seed: Seed = 0) -> Traces:
    """Every early stop has a gap just above `alpha`, so every rule that stops early is a violation.

    The confidence is constant. Marginal control then errs exactly when one binomial count is at
    most the critical count, which makes its violation rate as near to delta as a test can come.
    """
    n_lost = _just_above(alpha, size)
    wrong = _shuffled_by_step(np.arange(size) < n_lost, make_rng(seed))
    return _traces(np.full(wrong.shape, 0.5), wrong)


def no_slack_net(alpha: float = 0.1, *, size: int = _SIZE, seed: Seed = 0) -> Traces:
    """The same for ``risk="net"``: many losses are all but cancelled by many gains."""
    rng, excess = make_rng(seed), _just_above(alpha, size)
    gains = (size - excess) // 3
    wrong = np.zeros(_shape(size), bool)
    wrong[:gains, -1] = True
    wrong[gains:] = _shuffled_by_step(np.arange(size - gains) < gains + excess, rng)
    return _traces(np.full(wrong.shape, 0.5), wrong)[rng.permutation(size)]


def no_slack_two_point(alpha: float = 0.1, *, size: int = _SIZE, seed: Seed = 0) -> Traces:
    """The same for losses declared to lie in [0, 1], with the hardest law: only zeros and ones."""
    traces = no_slack(alpha, size=size, seed=seed)
    return Traces.from_losses(traces.confidence, traces.losses(), binary=False)


def no_slack_continuous(alpha: float = 0.1, *, size: int = _SIZE, seed: Seed = 0) -> Traces:
    """The same with losses that follow a beta law, most of them near 0 or 1."""
    mean = _just_above(alpha, size) / size
    law = special.betaincinv(mean, 1 - mean + 1e-9, (np.arange(size) + 0.5) / size)
    law += max(mean - law.mean(), 0) * (1 - law) / max(1 - law.mean(), 1e-9)
    losses = _shuffled_by_step(law, make_rng(seed))
    return Traces.from_losses(np.full(losses.shape, 0.5), losses)


def no_slack_steady(alpha: float = 0.1, *, size: int = _SIZE, seed: Seed = 0) -> Traces:
    """The same with losses that barely vary, on which a test that uses the variance is boldest."""
    mean = _just_above(alpha, size) / size
    law = mean + min(mean, 1 - mean) * np.linspace(-0.5, 0.5, size)
    losses = _shuffled_by_step(law, make_rng(seed))
    return Traces.from_losses(np.full(losses.shape, 0.5), losses)


def no_slack_quality(alpha: float = 0.1, *, size: int = _SIZE, seed: Seed = 0) -> Traces:
    """The same for ``risk="net"`` in a graded quality: total losses, hidden by many small gains.

    With a small `alpha`, many samples hold few of the losses, and then seem to vary very little.
    """
    excess = _just_above(alpha, size)
    n_lost = excess + (size - excess) // 50
    quality = np.ones(_shape(size))
    quality[:n_lost, :-1] = 0
    quality[n_lost:, -1] -= (n_lost - excess) / max(size - n_lost, 1)
    order = make_rng(seed).permutation(size)
    return Traces.from_quality(np.full(quality.shape, 0.5), quality[order], binary=False)


def unequal_lengths(alpha: float = 0.1, *, size: int = _SIZE, seed: Seed = 0) -> Traces:
    """Half of the sequences have one step. The gap of the others is just above `alpha` at step 1.

    Counting the natural ends among the halts would halve that gap, and certify the step.
    """
    rng, n_long = make_rng(seed), _shape(size)[0] // 2
    lengths = np.where(np.arange(size) < n_long, rng.integers(2, _STEPS + 1, size=size), 1)
    wrong = np.zeros(_shape(size), bool)
    wrong[: _just_above(alpha, n_long), 0] = True
    return _traces(np.full(wrong.shape, 0.5), wrong, lengths=lengths)[rng.permutation(size)]


def grouped(alpha: float = 0.1, *, size: int = _SIZE, seed: Seed = 0) -> Traces:
    """`no_slack` over groups, whose sequences are copies. Groups that lose at step 1 are small.

    Treating the rows as independent would both overstate the evidence and understate the risk.
    """
    base = no_slack(alpha, size=_shape(size)[0] // 4, seed=seed)
    is_large = base.losses()[:, 0] == 0
    sizes = np.ones(len(base), int)
    extra = np.resize(np.flatnonzero(is_large | ~is_large.any()), size - len(base))
    rows = np.repeat(np.arange(len(base)), sizes + np.bincount(extra, minlength=len(base)))
    return replaced(base[rows], groups=rows)


def rare_class(
    alpha: float = 0.1, *, rate: float = 0.1, size: int = _SIZE, seed: Seed = 0
) -> Traces:
    """A share `rate` is of class 1, where every early stop has a gap just above `alpha`.

    Class 0 never loses. So every rule that stops early breaks ``Claim(alpha, label=1)``, though
    the overall gap is far below `alpha`.
    """
    is_rare, wrong = _rare_members(alpha, rate, size, make_rng(seed))
    labels = is_rare.astype(np.int8)
    return replaced(Traces(np.full(wrong.shape, 0.5), labels[:, None] ^ wrong), labels=labels)


def rare_cohort(
    alpha: float = 0.1, *, rate: float = 0.1, size: int = _SIZE, seed: Seed = 0
) -> Traces:
    """The same for the cohorts "rare" and "common", and ``Claim(alpha, cohort="rare")``."""
    is_rare, wrong = _rare_members(alpha, rate, size, make_rng(seed))
    return _traces(np.full(wrong.shape, 0.5), wrong, cohorts=np.where(is_rare, "rare", "common"))


def two_steps(alpha: float = 0.1, *, size: int = _SIZE, seed: Seed = 0) -> Traces:
    """A cascade of two models. The first is wrong more often the less sure it is.

    The gap among the sequences stopped grows as the threshold falls, and is `alpha` near 0.5.
    """
    rng = make_rng(seed)
    confidence = rng.random(_shape(size))[:, :2].copy()
    wrong = rng.random(confidence.shape) < 4 * check_share(alpha, "alpha") * (1 - confidence)
    wrong[:, -1] = False
    return _traces(confidence, wrong)


def long_tailed_lengths(alpha: float = 0.1, *, size: int = _SIZE, seed: Seed = 0) -> Traces:
    """Half of the sequences have at most 4 steps, and a few have 60. Late halts are the risky ones.

    The chance of a loss grows from 0 at step 1 to four times `alpha` from step 9 on, so an
    open-ended rule is judged at steps that few sequences of a sample reach.
    """
    rng, longest = make_rng(seed), 60
    lengths = np.minimum(2 / (1 - rng.random(_shape(size)[0])) ** 1.25, longest).astype(int)
    steps = np.arange(longest)
    wrong = rng.random((size, longest)) < check_share(alpha, "alpha") * np.minimum(steps / 2, 4)
    wrong &= steps < lengths[:, None] - 1
    return _traces(rng.random(wrong.shape) * (1 - 0.5 / (steps + 1)), wrong, lengths=lengths)


def _rare_members(
    alpha: float, rate: float, size: int, rng: np.random.Generator
) -> tuple[Array, Array]:
    """Which sequences are rare, and where answers are wrong: only among those."""
    n_rare = int(np.ceil(check_share(rate, "rate") * _shape(size)[0]))
    is_rare, wrong = rng.permutation(size) < n_rare, np.zeros(_shape(size), bool)
    wrong[is_rare] = _shuffled_by_step(np.arange(n_rare) < _just_above(alpha, n_rare), rng)
    return is_rare, wrong


def _shape(size: int) -> tuple[int, int]:
    return _check_size(size, least=100), _STEPS


def _check_size(size: int, *, least: int = 1) -> int:
    if check_count(size, "size", least=least) > _MOST_ROWS:
        raise ValueError(
            f"size is {size:,}, above the limit of {_MOST_ROWS:,}. A population may be much "
            "smaller than the samples that are drawn from it."
        )
    return int(size)


def _evidence(size: int, rng: np.random.Generator) -> tuple[Array, Array]:
    """The posterior of the likelier of two classes under Gaussian noise, and where it is wrong."""
    drift = 0.5
    log_odds = 2 * drift * rng.normal(drift, size=_shape(size)).cumsum(axis=1)
    return special.expit(abs(log_odds)), log_odds < 0


def _just_above(alpha: float, size: int) -> int:
    """The least count whose share of `size` exceeds `alpha`."""
    alpha = check_share(alpha, "alpha", allow_zero=True)
    return min(int(alpha * _check_size(size) + 1e-6) + 1, size)


def _shuffled_by_step(values: Array, rng: np.random.Generator) -> Array:
    """The same values in another order at each step, and zeros at the last."""
    table = rng.permuted(np.repeat(values[:, None], _STEPS, axis=1), axis=0)
    table[:, -1] = 0
    return table


def _traces(confidence: Array, offsets: Array, **options: Any) -> Traces:
    """Traces whose answer is right where `offsets` is 0, and otherwise that many classes off."""
    labels = (np.arange(len(confidence)) % _CLASSES).astype(np.int8)
    predictions = (labels[:, None] + offsets.astype(np.int8)) % _CLASSES
    # The labels are aligned by construction, however low the accuracy is.
    return replaced(Traces(confidence, predictions, **options), labels=labels)
