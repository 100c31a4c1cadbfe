"""`draw` and `stepper`: from a snapshot to a diagram."""
