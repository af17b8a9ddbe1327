"""Tables, archives and recordings: from bytes to columns and back."""
