"""`scipy.special`, without the warning filter that importing it would add to the host program."""

import warnings

__all__ = ["special"]

_filters = list(warnings.filters)

from scipy import special  # noqa: E402

for _entry in list(warnings.filters):
    if _entry[2] is special.SpecialFunctionWarning and _entry not in _filters:
        warnings.filters.remove(_entry)  # type: ignore[attr-defined]
