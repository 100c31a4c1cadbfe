"""The primitive ops, by family. They do not depend on Tensor; `functions/` wraps the public ones."""
