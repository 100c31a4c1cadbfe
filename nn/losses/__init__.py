"""Loss functions and their Modules: classification losses of logits and labels, and pointwise losses."""
