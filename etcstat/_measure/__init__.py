"""What rules do on data: estimates, the trials of a study, and the monitor's e-process."""
