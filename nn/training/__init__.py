"""`fit`, `evaluate` and `predict`."""
