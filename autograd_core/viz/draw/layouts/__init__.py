"""The styles of diagram. Each turns a graph into a `Picture`."""
