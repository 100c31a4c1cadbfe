"""Matchers for the subgraphs that `merge_steps` shows as one step. Each looks at the ops that lead to a vertex."""
