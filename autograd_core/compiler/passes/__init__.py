"""Transformations from one Program to another. compiler/__init__.py lists all passes in order."""
