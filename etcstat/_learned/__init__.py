"""The score of a learned rule: applying it, with NumPy only, and fitting it."""
