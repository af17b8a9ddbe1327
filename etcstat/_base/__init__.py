"""Arrays, option checks, limits, atomic files, progress and compilation."""
