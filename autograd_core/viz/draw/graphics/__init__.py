"""Vector graphics, independent of autodiff: shapes and text, their placement, and their file formats."""
