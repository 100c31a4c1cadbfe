"""The backward pass around the loop in graph.py: seeding it, saved values, gradient masks, hooks and gradcheck."""
