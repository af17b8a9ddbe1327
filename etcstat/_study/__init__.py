"""Coverage studies: populations, their true risks, and the trials."""
