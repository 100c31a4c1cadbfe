"""The loops of each kind of job. Each function writes a block's code, and returns the resources that it needs."""
