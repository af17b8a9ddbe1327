"""The steps that several public functions share."""
