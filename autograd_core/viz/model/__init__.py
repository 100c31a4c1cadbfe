"""The snapshot of a graph that drawing, explaining and debugging all read."""
