"""`scipy.special`, without the warning filters that importing SciPy adds to the host program."""

import warnings

__all__ = ["special"]

_filters = list(warnings.filters)

# Numba would import linalg at the first call, which in some releases adds a filter too.
from scipy import linalg, special  # noqa: E402, F401

for _entry in [entry for entry in warnings.filters if entry not in _filters]:
    warnings.filters.remove(_entry)  # type: ignore[attr-defined]
