"""Optimizers, learning-rate schedules and weight averaging."""

from nn.optim import lr_scheduler, swa_utils
from nn.optim.adam import Adam, Adamax, AdamW, NAdam, RAdam
from nn.optim.base import Optimizer
from nn.optim.lbfgs import LBFGS
from nn.optim.muon import Muon
from nn.optim.optimizers import ASGD, SGD, Adadelta, Adagrad, RMSprop, Rprop

__all__ = [
    "ASGD", "LBFGS", "SGD", "Adadelta", "Adagrad", "Adam", "AdamW", "Adamax", "Muon", "NAdam", "Optimizer", "RAdam",
    "RMSprop", "Rprop", "lr_scheduler", "swa_utils",
]  # fmt: skip
