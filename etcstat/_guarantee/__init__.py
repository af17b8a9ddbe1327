"""All that a certificate's validity rests on, but for the p-values. Start at `procedure.py`."""
