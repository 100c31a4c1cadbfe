"""Plots of training progress and of learned weights, drawn with matplotlib.

Each function draws on the given Axes, or on new ones, and returns them. None modifies the model.
"""

from nn.plots.classification import confusion_matrix, decision_boundary
from nn.plots.common import COLOURS
from nn.plots.image_grids import feature_maps, filters, images, saliency, templates
from nn.plots.layers import health
from nn.plots.learning_curves import curves

__all__ = [
    "COLOURS",
    "confusion_matrix",
    "curves",
    "decision_boundary",
    "feature_maps",
    "filters",
    "health",
    "images",
    "saliency",
    "templates",
]
