"""Evaluate the programs in lines.pickle, and write their outputs and gradients to a file named after the platform.

It runs natively and in Pyodide, so it imports nothing from the tests.
"""

import pickle
import sys
import warnings
from pathlib import Path

import numpy as np

import autograd_core as ag
import nn

NAMESPACE = {"L": ag, "nn": nn, "F": nn.functional, "D": nn.distributions, "np": np}


def collect_tensors(result):
    if isinstance(result, tuple | list):
        return [tensor for part in result for tensor in collect_tensors(part)]
    return [result] if isinstance(result, ag.Tensor) else []


def evaluate_line(line, inputs):
    ag.manual_seed(0)
    tensors = {name: ag.tensor(array, requires_grad=array.dtype.kind == "f") for name, array in inputs.items()}
    try:
        outputs = collect_tensors(eval(line, NAMESPACE | tensors))
        if losses := [output.sin().sum() for output in outputs if output.requires_grad]:
            sum(losses).backward()
    except Exception as error:
        return f"{type(error).__name__}: {error}"
    return [x.numpy() for x in outputs + [tensor.grad for tensor in tensors.values() if tensor.grad is not None]]


warnings.simplefilter("ignore")
lines, inputs = pickle.loads(Path("lines.pickle").read_bytes())
Path(f"{sys.platform}.pickle").write_bytes(pickle.dumps({line: evaluate_line(line, inputs) for line in lines}))
