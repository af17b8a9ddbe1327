"""The sentences that results print, with the diagnoses that exist only for them."""
