"""The names that PyTorch's modules have and ours lack, or define differently. `namespaces` gives them their paths."""
