"""`stepper`: the steps of both passes, as an interactive page and as slides."""
