"""Option checks, limits, atomic files, progress and compilation. It imports nothing above."""
