"""The record, its table of fields, names, labels and grades."""
