"""Inference in ONNX Runtime, whose interpreter needs only that and NumPy. The models reach it as exported files.

python benchmarks/in_onnx_runtime.py DIRECTORY mlp-1 cnn-1     # export these models
"""

import itertools
import sys
from pathlib import Path

import models

NAME = "ONNX Runtime"


def export_models(directory, *names):
    import autograd_core as ag
    import nn

    for name in names:
        module, batches, _ = models.prepare(ag, nn, models.INFERENCE[name])
        nn.export_onnx(module, batches[0][0], Path(directory, f"{name}.onnx"), batch_dim=None)


def make_step(name, directory, thread_count):
    import onnxruntime

    options = onnxruntime.SessionOptions()
    options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_ENABLE_ALL
    options.intra_op_num_threads, options.log_severity_level = int(thread_count), 3
    session = onnxruntime.InferenceSession(Path(directory, f"{name}.onnx"), options, ["CPUExecutionProvider"])
    (input_port,), output_names = session.get_inputs(), [port.name for port in session.get_outputs()]
    rotation = itertools.cycle([{input_port.name: x} for x, _ in models.INFERENCE[name].batches()])
    return lambda: float(session.run(output_names, next(rotation))[0][0, 0])


if __name__ == "__main__":
    export_models(*sys.argv[1:])
