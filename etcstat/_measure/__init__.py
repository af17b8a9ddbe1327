"""What rules do on data: estimates, diagnoses, the trials of a study, and the monitor's wealth."""
