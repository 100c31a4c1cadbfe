"""`explain`: from a snapshot to equations, as text, LaTeX or NumPy source."""
