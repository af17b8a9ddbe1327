"""What a rule does on given traces, and what else they show of a calibration."""
