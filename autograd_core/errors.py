"""The exception types that are specific to this library."""


class ShapeError(ValueError, RuntimeError):
    """Raised when shapes are incompatible.

    It is both a ValueError, which NumPy code expects, and a RuntimeError, which PyTorch code expects.
    """


class FileFormatError(ValueError):
    """Raised when a checkpoint or data file is corrupt, or is not in the expected format."""
