"""The sentences that results print. They are given plain facts, and compute nothing."""
