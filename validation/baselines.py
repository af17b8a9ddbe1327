"""What the benchmark compares against: the paper's procedure in plain NumPy, and MAPIE."""

import numpy as np
from scipy import stats

GRID = np.arange(101) / 100


def halts_and_losses(confidence, losses, thresholds):
    reached = confidence >= thresholds
    reached[:, -1] = True
    halts = reached.argmax(axis=1)
    return halts, losses[np.arange(len(halts)), halts]


def numpy_conditional(screening, test, alpha, delta):
    """One pass over the screening rows for each step and grid value, as in the authors' code."""
    n_steps, arrays = screening.n_steps, (screening.confidence, screening.losses())
    screened = np.full(n_steps, np.inf)
    for step in range(n_steps - 1):
        for value in [*GRID, np.inf]:
            screened[step] = value
            halts, lost = halts_and_losses(*arrays, screened)
            if (halts <= step).any() and lost[halts <= step].mean() <= alpha:
                break

    certified, arrays = np.full(n_steps, np.inf), (test.confidence, test.losses())
    for start in range(n_steps - 2, -1, -1):
        candidate = np.where(np.arange(n_steps) >= start, screened, np.inf)
        halts, lost = halts_and_losses(*arrays, candidate)
        for step in range(start, n_steps):
            halted = halts <= step
            if stats.binom.cdf(lost[halted].sum(), halted.sum(), alpha) > delta:
                return certified
        certified = candidate
    return certified


def mapie_marginal(traces, alpha, delta):
    """The lowest single threshold that MAPIE certifies, given a vectorised loss."""
    from mapie.risk_control import BinaryClassificationController

    losses = traces.losses()
    controller = BinaryClassificationController(
        lambda confidence, threshold: halts_and_losses(confidence, losses, threshold)[1],
        risk="predicted_positive_fraction",
        target_level=alpha,
        confidence_level=1 - delta,
        best_predict_param_choice="predicted_positive_fraction",
        list_predict_params=GRID[:, None],
    )
    controller.calibrate(traces.confidence, np.zeros(len(traces), int))
    return controller.valid_predict_params.min(initial=np.inf)
