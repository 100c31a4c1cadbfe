"""Common beginner errors. Each message names the layer or op, the shapes or values, and the fix."""

import numpy as np
import pandas as pd
import pytest

import autograd_core as ag
import nn
import nn.functional as F
from autograd_core.ops.shapes import total
from autograd_core.tensors import apply


class ForgetsToReturn(nn.Module):
    def forward(self, x):
        x + 1


INVALID_CALLS = {
    # Tensors
    "x @ x": r"matmul: shapes \(4, 3\) and \(4, 3\).*\.mT",
    "x.view(5, -1)": r"\(4, 3\).*\(5, -1\).*multiply to 12",
    "x.view(-1, -1)": "only one size may be -1",
    "x[4]": r"shape \(4, 3\).*index 4.*indices start at 0",
    "x.__setitem__((0, 3), 1)": r"shape \(4, 3\).*index 3.*indices start at 0",
    "x.sum()[0]": r"shape \(\).*\.item\(\)",
    "x[y > 0, y > 0]": r"shape \(4, 3\).*boolean",
    "x[: len(x) / 2]": "bound must be an integer, not 2.0.*//",
    "x.sum(1.0)": "dim must be an integer, not 1.0",
    "x.repeat(-1, 2)": "0 or more",
    "x.gather(1, y)": r"gather.*\(4,\).*\(4, 3\).*unsqueeze",
    "x.to('mps')": "the devices are 'cpu' and 'cuda'",
    "ag.cat(x, x)": r"ag\.cat\(\[a, b\]\)",
    "ag.tensor(['cat', 'dog'])": "text.*a number",
    "ag.tensor(n for n in range(3))": "generator into a list",
    "ag.zeros(3, dtype='flaot')": "'flaot' is not a dtype.*ag.float32",
    "ag.linspace(0, 1, 0.1)": "steps must be an integer, not 0.1",
    "x.item()": r"\(4, 3\).*\.tolist\(\)",
    "x ^ 2": r"float32.*write \*\*",
    "x > 0 & x": r"\(x > 0\) & \(x < 1\)",
    "(x > 0) - (x > 1)": r"sub.*bool.*\.float\(\)",
    "y**-1": r"pow.*int64.*\.float\(\)",
    "ag.ones(10**7, 1) - ag.ones(10**7)": r"sub of shapes \(10000000, 1\) and \(10000000,\)",
    "ag.tensor([[1, 2], [3]])": "ragged.*pad",
    "ag.tensor(pd.DataFrame({'a': [1], 'b': ['cat']}))": "'cat'.*drop or encode",
    "ag.tensor([300], dtype=ag.uint8)": "300.*uint8",
    "x[-5]": r"index -5.*size 4; negative indices are from -4 to -1$",
    "x[:0][0]": "with size 0$",
    "ag.randint(0, 10)": r"size is required and must be a tuple.*last argument is 10",
    "ag.randint(10)": "size is required and must be a tuple.*missing",
    "ag.randint(5, 2, (3,))": "low must be less than high, got low=5 and high=2",
    "ag.tensor([1, 2], ag.float32)": "requires_grad.*float32.*dtype=$",
    "ag.Tensor([1, 2], ag.float32)": "requires_grad.*float32.*dtype=$",
    "ag.tensor([1, 2], requires_grad=1)": "not 1; write requires_grad=True$",
    "ag.tensor(3, 4)": "not 4.*put the data in one list",
    "ag.where(x > 0, 1.0)": "where: other is missing",
    "ag.where(x > 0, other=1.0)": "where: x is missing",
    "ag.grad(model(x).sum(), x)": r"f must be a function, got Tensor.*ag\.autograd\.grad",
    "ag.grad([model(x).sum()], [x])": r"f must be a function, got list.*ag\.autograd\.grad",
    # Layers
    "nn.Linear(3, '2')": "out_features must be an integer, not '2'$",
    "nn.Conv2d(3, 4, 3)(ag.ones(8, 8, 3))": r"\(H, W, C\), use permute\(2, 0, 1\)",
    "nn.Conv2d(3, 4, 3)(ag.ones(2, 8, 8, 3))": r"\(N, H, W, C\), use permute\(0, 3, 1, 2\)",
    "nn.Conv2d(3, 4, 9)(images)": r"size \(9, 9\).*\(2, 3, 8, 8\).*; reduce kernel_size, or use a larger input$",
    "nn.Module()(x)": "a method named forward",
    "model.to('cuda:1')": "CUDA_VISIBLE_DEVICES",
    "nn.Sequential(F.relu)": r"nn\.ReLU\(\)",
    "nn.Sequential(nn.Embedding(2, 3))(y + 1)": r"layer '0', Embedding\(2, 3\).*index 2",
    "nn.Sequential(nn.LSTM(3, 4), nn.Linear(4, 2))(x)": "layer '1'.*a tuple.*first element",
    "nn.Linear(6 / 2, 2)": "in_features must be an integer, not 3.0.*//",
    "nn.ReLU(x)": r"nn\.ReLU\(\)\(\.\.\.\)",
    "nn.Sigmoid(x)": r"nn\.Sigmoid\(\)\(\.\.\.\)",
    "nn.Flatten(images)": "create an instance, then call it",
    "nn.Dropout(x.numpy())": "create an instance, then call it",
    "nn.Tanh(inplace=True)": "inplace",
    "nn.Conv2d(1, 4, 3)(images)": r"Conv2d\(1, 4.*\(2, 3, 8, 8\).*in_channels",
    "nn.Embedding(2, 3)(x)": r"embedding.*float32.*\.long\(\)",
    "nn.Embedding(2, 3)(y + 1)": "index 2.*num_embeddings",
    "nn.Embedding(2, 3, padding_idx=5)": "padding_idx=5.*num_embeddings=2",
    "nn.AdaptiveAvgPool2d(0)(images)": r"AdaptiveAvgPool2d\(0\).*must be positive, got output_size=0",
    "nn.MultiheadAttention(3, 1)(x, x, x, attn_mask=ag.ones(2, 4, 4))": r"attn_mask.*= 1 masks.*\(2, 4, 4\)",
    "nn.init.xavier_uniform_(model[0])": "layer.weight, got Linear",
    "nn.distributions.Normal(x, y)": r"\(4, 3\), \(4,\)",
    # Losses
    "nn.MSELoss(x, x)": r"nn\.MSELoss\(\)\(\.\.\.\)",
    "nn.CrossEntropyLoss(model(x), y)": "create an instance, then call it",
    "F.cross_entropy(y, model(x))": "int64.*output first",
    "F.cross_entropy(model(x), y[:, None])": r"\(4,\), got \(4, 1\).*squeeze",
    "F.cross_entropy(ag.ones(2, 5, 7), ag.ones(2, 5))": r"\(2, 5, 7\).*movedim\(-1, 1\)",
    "F.cross_entropy(ForgetsToReturn()(x), y)": "forward with no return",
    "F.mse_loss(ag.ones(4), ag.ones(5))": r"\(4,\).*\(5,\), and the shapes must be equal$",
    "F.mse_loss(x, y)": r"\(4, 3\).*\(4,\), and the shapes must be equal; if .* class labels, use cross_entropy$",
    "F.mse_loss(x[:, :1], y)": r"use target\.reshape\(\(4, 1\)\)",
    "F.smooth_l1_loss(x, x, beta=-1)": "beta must be non-negative, got beta=-1",
    "F.binary_cross_entropy(x / 2, x * 1.0000001)": r"target must be from 0 to 1, got 1\.0000001$",
    # Data and training
    "nn.fit(nn.Linear(3, 1), (x, x[:, :1] * 2.5), F.cross_entropy, progress=False)": "one class.*mse_loss for regr",
    "nn.fit(model, (x, x[:, :2] * 2.5), F.cross_entropy, progress=False)": "probabilities.*use mse_loss",
    "nn.fit(model, (x, x[:, 0] * 2.5), progress=False)": "class indices.*for regression, use mse_loss",
    "nn.optim.SGD([model(x)], 0.1)": r"non-leaf.*\.detach\(\)\.requires_grad_\(\)",
    "nn.plots.confusion_matrix([0, 1], [0, -1], names=[0, 1])": "non-negative.*0 in predicted and -1 in y",
    "nn.DataLoader(x, y)": r"TensorDataset\(x, y\)",
    "nn.DataLoader(pd.DataFrame(np.ones((2, 2))))": "DataFrame.*TensorDataset",
    "nn.DataLoader(zip(x, y))": "zip.*use a list",
    "list(nn.DataLoader([[1, 2], [3]], 2))": r"lengths \[1, 2\].*collate_fn",
    "nn.data.TensorDataset((x, y))": r"TensorDataset\(x, y\)",
    "nn.utils.clip_grad_norm_(model, 1)": r"model\.parameters\(\)",
    "nn.utils.clip_grad_value_(model.parameters(), -1)": "clip_value must be non-negative, got -1",
    "nn.optim.SGD(model.parameters, 0.1)": r"model\.parameters\(\)",
    "nn.optim.SGD(model.parameters(), '1e-3')": "lr must be a number",
    "nn.save(model, 'model')": "MLP.*state_dict",
    "nn.save('model', model.state_dict())": "the state and then a path",
    "nn.save({}, '.')": "a directory.*file name",
}


@pytest.mark.parametrize("line", INVALID_CALLS)
def test_error_message_suggests_fix(line, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    names = {"ag": ag, "nn": nn, "F": F, "np": np, "pd": pd, "ForgetsToReturn": ForgetsToReturn}
    names |= {"x": ag.ones(4, 3), "y": ag.tensor([0, 1, 1, 0]), "images": ag.ones(2, 3, 8, 8), "model": nn.MLP([3, 2])}
    with pytest.raises(
        (TypeError, ValueError, IndexError, OSError, MemoryError, OverflowError), match=INVALID_CALLS[line]
    ):
        eval(line, names)


def test_backward_after_argmax_names_non_differentiable_ops():
    with pytest.raises(RuntimeError, match="non-differentiable op, such as argmax or a comparison"):
        ag.ones(3, requires_grad=True).argmax().backward()


@pytest.mark.parametrize("dtype", [ag.float32, ag.int64])
def test_missing_op_argument_is_not_reported_as_dtype_error(dtype):
    with pytest.raises(TypeError, match=r"^sum: .*missing 2 required positional arguments"):
        apply(total, ag.ones(3, dtype=dtype))
