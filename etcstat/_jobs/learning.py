"""What the test rows show of a learned rule. It changes the certificate's words, never its rule."""

import numpy as np

from etcstat._guarantee.claims import classes_of
from etcstat._guarantee.procedure import Walked, Walks
from etcstat._guarantee.promise import Promise
from etcstat._learned.scorer import can_be_class
from etcstat._text.learned import Neglect
from etcstat.pvalues._binomial import binomial_cdf

NEGLECT_FACTOR = 3  # A class's risk must be this many times alpha to be worth a word,
FALSE_ALARM_RATE = 0.001  # and too high to be chance.


def rival_cost(walks: Walks, chosen: Walked) -> float | None:
    """What the best passed rule of the other kind, learned or plain, spends on the test rows."""
    spent = [
        walked.spent
        for walked in walks.lists
        if (walked.scorer is None) != (chosen.scorer is None)
        and walked.verdict.last_passed is not None
    ]
    return min(spent, default=None)


def neglected_class(chosen: Walked, promise: Promise) -> Neglect | None:
    """The class that a rule which tells classes apart treats worst, if it all but gives it up."""
    tested = chosen.tested
    classes = classes_of(tested.record)
    if chosen.scorer is None or not chosen.scorer.classes or classes is None:
        return None
    losses, times = [], chosen.halt_times
    for block in tested.blocks(promise.risk):
        here, times = np.split(times, [len(block.lengths)])
        losses.append(block.losses[np.arange(len(here)), here - 1])
    unlabelled = tested.record.unlabelled
    known = slice(None) if unlabelled is None else ~unlabelled[tested.rows]
    names, codes, sizes = np.unique(
        classes[tested.rows][known], return_inverse=True, return_counts=True
    )
    totals = np.bincount(codes, np.concatenate(losses)[known], len(names))
    claimed = {claim.label for claim in promise.also if claim.cohort is None}
    for index in np.argsort(-totals / sizes, kind="stable"):
        (label,), size, total = names[[index]].tolist(), int(sizes[index]), float(totals[index])
        if total < NEGLECT_FACTOR * promise.alpha * size:
            break
        chance = binomial_cdf(size - int(total), size, 1 - promise.alpha)
        if chance * len(names) < FALSE_ALARM_RATE and can_be_class(label) and label not in claimed:
            return Neglect(label, size, total / size)
    return None
