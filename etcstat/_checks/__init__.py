"""What looks misread, and whether a rule and traces fit each other."""
