"""Programs that alias memory and mutate leaves, compared with PyTorch."""

import copy
import os
import random
import re

import numpy as np
import pytest
import torch

import autograd_core as ag
import nn
from nn import torchlike

SEED_COUNT = int(os.environ.get("FUZZ_SEED_COUNT", 300))

# T, P and A are placeholders for variables of shape (3, 3): a tensor outside any graph, a parameter, and an array.
STATEMENTS = """
T = T.detach(); T = P.data; T = P.detach(); T = T.clone(); T = T + 1; T = T.t(); T = P.data.t(); T = T[:]; T = T.view(3, 3); T, T = copy.deepcopy([t := T.detach(), t.t()]); T = P.detach().clone()
T = L.from_numpy(A); T = L.as_tensor(A); T = L.tensor(A); T = L.from_numpy(A.T); T = L.from_dlpack(A); T = L.stack([T, T])[I % 2]; T = copy.deepcopy(T)
A = T.numpy(); A = P.detach().numpy(); A = P.data.numpy(); A = np.asarray(T); A = np.from_dlpack(T.detach()); A = T.numpy().copy(); A = A.T; A = A * 0.5; A = None or A
T.data = T; P.data = T; P.data = P.data; P.data = P.data * 0.9; P.data = T.t(); P.data += 0.1; P.data[I] = 0.3; P.data.mul_(T.clone()); T.data = T.clone()
P = L.nn.Parameter(T); P = L.nn.Parameter(P.data); P = L.nn.Parameter(T.clone()); P = T.detach().requires_grad_(); P = P.detach().clone().requires_grad_()
T.mul_(0.5); T += 0.25; T[I] = 0.7; T[I, I] += 1; T[:, I].zero_(); T.copy_(T.clone()); T[T > 0.5] = -0.2; T.t_(); T.fill_(0.1); T.clamp_(-0.5, 0.5)
A *= 0.5; A[I] = 0.2; A[I, I] += 1; A[...] = A.T.copy(); T[I].numpy()[I] = 0.4; T.numpy()[:, I] = 0.6; row = T[I]; element = T[I, I]; row += 0.1; element *= 2
with L.no_grad(): P -= 0.1 * T.clone()
(P * T).sum().backward(); (P @ P.tanh()).sum().backward(); (P[I] * T[:, I]).sum().backward(); (T @ P).backward(T); P.grad = None
P.requires_grad_(False).requires_grad_(True); P.register_hook(lambda g: g * 2); pending = (P * 2).sum(); pending.backward(retain_graph=True)
L.optim.SGD([P], 0.1).step(); L.optim.Adam([P], 0.1).step(); L.optim.SGD([P], 0.1).zero_grad(set_to_none=False); T = T if (g := P.grad) is None else g
"""
TEMPLATES = [statement.strip() for line in STATEMENTS.strip().splitlines() for statement in line.split(";")]
VARIABLES = {prefix: [f"{prefix.lower()}{number}" for number in range(3)] for prefix in "TPA"}


def make_variables(library):
    arrays = iter(np.random.default_rng(0).uniform(-1, 1, (9, 3, 3)))
    variables = {name: next(arrays).copy() for name in VARIABLES["A"]}
    variables |= {name: library.tensor(next(arrays)) for name in VARIABLES["T"]}
    variables |= {name: library.nn.Parameter(library.tensor(next(arrays))) for name in VARIABLES["P"]}
    exec("row, element, pending = t0[0], t0[1, 1], (p0 * 2).sum()", variables)
    return variables | {"L": library, "np": np, "copy": copy}


def read_state(variables):
    values = [variables[name] for name in (*VARIABLES["T"], *VARIABLES["P"], *VARIABLES["A"], "row", "element")]
    values += [variables[name].grad for name in VARIABLES["P"]]
    return np.hstack([np.ravel(np.nan if value is None else value.tolist()) for value in values])


def test_random_programs():
    choices = VARIABLES | {"I": "012"}
    for seed in range(SEED_COUNT):
        generator, variables, torch_variables, lines = (
            random.Random(seed),
            make_variables(torchlike),
            make_variables(torch),
            [],
        )
        leaves = []  # graphs hold weak references to leaves, so a collected leaf gets no gradient
        for template in generator.choices(TEMPLATES, k=25):
            leaves += [variables[name] for name in VARIABLES["P"]]
            line = re.sub(
                r"(?<!\.)\b[TPAI]\b", lambda match, choose=generator.choice: choose(choices[match[0]]), template
            )
            try:
                exec(line, torch_variables)
            except RuntimeError:  # such as a write with overlapping operands
                break
            lines.append(line)
            try:
                exec(line, variables)
            except RuntimeError as error:
                if "while the tensor has views" not in str(error):
                    error.add_note(f"seed {seed}:\n" + "\n".join(lines))
                    raise
                break
            message = f"seed {seed}:\n" + "\n".join(lines)
            np.testing.assert_allclose(
                read_state(variables), read_state(torch_variables), rtol=1e-6, atol=1e-9, err_msg=message
            )


@pytest.mark.parametrize("size", [3, 300])
@pytest.mark.parametrize(
    "expression",
    [
        *("w * x", "x * w", "x @ w", "w @ x", "x[0] * w", "x.T.clone() * w", "w[index]", "w.gather(1, index[None])"),
        *("ag.where(x > 0.5, w * x, 0)", "ag.checkpoint(ag.mul, w, x)", "F.linear(x, w)", "F.cross_entropy(w, index)"),
        *("F.mse_loss(w, x)", "ag.conv2d(x[None, None], w[None, None, :2, :2])", "x.requires_grad_().sin() * w"),
    ],
)
def test_array_write_after_forward_does_not_change_gradient(expression, size):
    gradients = []
    for is_overwritten in False, True:
        array, labels = np.random.default_rng(0).random((size, size), np.float32), np.arange(size)[::-1].copy()
        w = ag.tensor(array.T * 2, requires_grad=True)
        names = {"ag": ag, "F": nn.functional, "w": w, "x": ag.from_numpy(array), "index": ag.from_numpy(labels)}
        loss = eval(expression, names).square().sum()
        if is_overwritten:
            array[...], labels[...] = 7, 0
        loss.backward()
        gradients.append(w.grad)
    assert gradients[0].equal(gradients[1])


def test_gradient_does_not_alias_seed_array():
    seed, w = np.ones(2, np.float32), ag.zeros(2, requires_grad=True)
    hidden = w + 1
    hidden.backward(ag.from_numpy(seed))
    seed[...] = 5
    assert w.grad.tolist() == hidden.grad.tolist() == [1, 1]


def test_imported_array_keeps_its_strides():
    image = np.ones((2, 2, 3), np.float32)
    channels_first = ag.from_numpy(image.transpose(2, 0, 1))
    channels_first.contiguous().div_(255)
    channels_first.reshape(-1).zero_()
    assert image.min() == 1
    channels_first.permute(1, 2, 0).view(-1)[1] = 5
    assert image[0, 0, 1] == 5


def test_loop_saves_shared_weight_once():
    layer, hidden = nn.Linear(128, 128), ag.ones(1, 128, requires_grad=True)
    array, saved_ids = layer.weight.detach().numpy(), set()
    for step in range(20):
        array += step == 10
        hidden = layer(hidden)
        saved_ids |= {id(value) for value in hidden.grad_fn.saved if getattr(value, "shape", None) == array.shape}
    assert len(saved_ids) == 2


def test_write_in_custom_function_updates_input_or_raises():
    class SaveBank(ag.autograd.Function):
        @staticmethod
        def forward(ctx, x, bank):
            with pytest.raises(ValueError, match="read-only"):
                bank.numpy()[0] = 1
            ctx.save_for_backward(bank)
            return x * 2

        @staticmethod
        def backward(ctx, gradient):
            ctx.saved_tensors[0][0] += gradient
            return gradient * 2, None

    bank = ag.zeros(2, 2)
    for alias in (lambda: bank), (lambda: bank.data):
        SaveBank.apply(ag.ones(2, requires_grad=True), alias()).sum().backward()
    assert bank.tolist() == [[2, 2], [0, 0]]


def test_tied_state_dict_entries_are_writable():
    model = nn.Sequential(nn.Linear(1, 1, bias=False), nn.Linear(1, 1, bias=False))
    model[1].weight = nn.init.ones_(model[0].weight)
    for entry in model.state_dict().values():
        entry.mul_(0.5)
    assert model[0].weight.item() == 0.25


def test_copying_constructors_do_not_alias_source():
    w, array = ag.ones(2, requires_grad=True), np.ones(2)
    w.numpy()[0] = ag.tensor(array)[0] = ag.Tensor(array)[0] = nn.Parameter(array).data[0] = 5
    nn.distributions.Normal(array, ag.ones(2).double()).mean.zero_()
    ag.from_numpy(np.broadcast_to(array, (2, 2))).zero_()
    assert w.tolist() == array.tolist() == [1, 1]


def test_optimizer_updates_flat_parameter_buffer():
    flat, layer = ag.zeros(6), nn.Linear(2, 2)
    layer.weight.data, layer.bias.data = flat[:4].view(2, 2), flat[4:]
    layer(ag.ones(1, 2)).sum().backward()
    nn.optim.SGD(layer.parameters(), 1.0).step()
    assert flat.tolist() == [-1] * 6
    flat += 3
    assert layer.bias.tolist() == [2, 2]


def test_state_dict_write_updates_only_unmodified_model():
    layer = nn.Linear(2, 2)
    state = layer.state_dict()
    state["weight"].fill_(1).mul_(2)
    state["weight"][0, 1] = 3
    assert layer.weight.tolist() == [[2, 3], [2, 2]]
    layer.weight.data += 1
    assert state["weight"].tolist() == [[2, 3], [2, 2]]
    with pytest.raises(RuntimeError, match="has changed since"):
        state["weight"].zero_()


@pytest.mark.parametrize(
    "body",
    [
        *("t.mul_(2)", "ag.from_numpy(a).add_(x)", "u.data = t", "u.data = t[:]", "u.data = x * 2", "out = u.numpy()"),
        *("out = ag.from_numpy(a)", "y = x * 2; out = y.numpy(); y += 1", "out = t.clone()", "u.copy_(t)"),
        "b = np.zeros(2, 'f'); y = ag.from_numpy(b); z = x * y; b += 1; out = z + x * y",
        "y = ag.zeros(2); y.numpy()[0] = 1; out = x * y",
    ],
)
def test_compiled_aliasing_matches_eager(body):
    def run_scenario(wrap):
        array = np.ones(2, np.float32)
        names = {"ag": ag, "np": np, "a": array, "t": ag.from_numpy(array), "u": ag.zeros(2)}
        exec(f"def function(x): out = x + 0; {body}; return out", names)
        function, outputs = wrap(names["function"]), []
        for step in range(3):
            outputs.append(function(ag.ones(2) * step))
            array += 1
            names["u"] += 10
        return [value.tolist() for value in (*outputs, array, names["t"], names["u"])]

    assert run_scenario(ag.compile) == run_scenario(lambda function: function)


def test_torchlike_constructors_match_pytorch():
    calls = (
        "Tensor(5); Tensor(2, 3); Tensor(); Tensor([1, 2]); Tensor(a); FloatTensor(a); FloatTensor(4); LongTensor([1])"
    )
    for call in calls.split("; "):
        actual, expected = (eval(f"L.{call}", {"L": L, "a": np.array([10], np.uint8)}) for L in (torchlike, torch))
        assert (type(actual), actual.shape, f"torch.{actual.dtype}") == (ag.Tensor, expected.shape, str(expected.dtype))
    for tensor in ag.ones(2), ag.ones(2)[0], nn.Parameter(ag.ones(1)):
        assert isinstance(tensor, torchlike.Tensor)
        assert (isinstance(tensor, torchlike.FloatTensor), isinstance(tensor, torchlike.LongTensor)) == (True, False)
    assert ag.Tensor(5).item() == 5


def test_torchlike_module_ignores_plain_containers():
    def list_names(library):
        model = library.Module()
        model.own, model.hidden = library.Linear(1, 1, bias=False), [library.Linear(1, 1, bias=False)]
        model.extra = library.ParameterList([library.Parameter(model.own.weight.data.clone())])
        assert isinstance(model.own, library.Module)
        return list(model.state_dict())

    assert list_names(torchlike.nn) == list_names(torch.nn) == ["own.weight", "extra.0"]
    assert list_names(nn) == ["own.weight", "hidden.0.weight", "extra.0"]


def test_assigning_data_does_not_modify_previous_source():
    clean = ag.zeros(1)
    adversarial = clean.detach().requires_grad_()
    for _ in range(10):
        adversarial.data = clean + (adversarial.data + 0.125 - clean).clamp(-0.25, 0.25)
    assert (clean.item(), adversarial.item()) == (0, 0.25)


def test_toggling_requires_grad_keeps_earlier_graphs_and_hooks():
    weight = nn.Parameter(ag.ones(1))
    weight.register_hook(lambda gradient: gradient * 10)
    earlier = weight * 2
    (earlier + weight.requires_grad_(False).requires_grad_(True) * 3).sum().backward()
    assert weight.grad.tolist() == [50]


def test_weights_tied_through_data_share_updates():
    encoder, decoder = nn.Linear(2, 2), nn.Linear(2, 2)
    decoder.weight.data, before = encoder.weight.data, encoder.weight.detach().clone()
    encoder(ag.ones(1, 2)).sum().backward()
    nn.optim.SGD(encoder.parameters(), lr=1).step()
    assert decoder.weight.equal(before - 1)
