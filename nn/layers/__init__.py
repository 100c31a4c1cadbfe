"""The layers, by topic. Each file defines Modules and the corresponding `nn.functional` functions."""
