"""A rule that looks after itself: the store and the schedule. The statistics are elsewhere."""
