"""`why`, `check_gradient` and `detect_anomaly`."""
