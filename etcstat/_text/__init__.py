"""The sentences that results print."""
