"""`summary` and `watch`."""
