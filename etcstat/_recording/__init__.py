"""Running a model on many inputs: one reading, many at once, and what could spoil them."""
