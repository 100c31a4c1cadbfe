"""The CPU backend of the compiler. backend.py runs its passes, which compiler/__init__.py lists in order."""
