"""Compiled loops. Nothing else imports Numba.

Kernels trust their arguments, and index steps from 0. They release the GIL and start no threads,
which keeps them safe under both threads and fork.
"""
