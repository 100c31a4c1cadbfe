"""Tools that draw, explain and debug a graph.

They read a snapshot of the graph (model/snapshot.py) and trace the ops' own VJPs (explain/symbols.py).
"""
