"""Unedited PyTorch programs under `python -m nn.torchlike`, with PyTorch as the oracle."""

import io
import json
import subprocess
import sys

import numpy as np
import onnx
import pytest
import torch
from onnx.reference import ReferenceEvaluator

import autograd_core as ag
import nn
from autograd_core.blocks import tree_map
from nn import torchlike
from tests.helpers import pytorch_idioms
from tests.helpers.subprocesses import run_python


def run_script(directory, source, *arguments):
    (directory / "script.py").write_text(source)
    command = [sys.executable, "-m", "nn.torchlike", directory / "script.py", *arguments]
    return subprocess.run(command, capture_output=True, text=True, timeout=120)


@pytest.fixture(scope="module")
def idiom_results():
    return json.loads(run_python("-m", "nn.torchlike", pytorch_idioms.__file__))


@pytest.mark.parametrize("name", pytorch_idioms.IDIOMS)
def test_idiom_matches_pytorch(name, idiom_results):
    with getattr(torch.backends, "__allow_nonbracketed_mutation")():  # importing op_db freezes PyTorch's flags
        actual, expected = idiom_results[name], pytorch_idioms.run_idiom(name)
    assert not isinstance(actual, str), actual
    assert actual == tree_map(lambda x: pytest.approx(x, 1e-4, 1e-5) if isinstance(x, float) else x, expected)


def test_script_gets_its_arguments_imports_exit_code_and_aliased_children(tmp_path):
    (tmp_path / "sibling.py").write_text("import torch\ndef report(*args): print(torch.ones(1).__module__, flush=True)")
    source = """
import multiprocessing, subprocess, sys
import sibling, torch.multiprocessing
if __name__ == "__main__":
    print(sys.argv[1:], flush=True)
    torch.multiprocessing.spawn(sibling.report)
    process = multiprocessing.get_context("forkserver").Process(target=sibling.report)
    process.start()
    process.join()
    subprocess.run([sys.executable, "-c", "from torchvision.transforms import ToTensor; print(ToTensor.__module__)"])
    sys.exit(3)
"""
    process = run_script(tmp_path, source, "-m", "--help", "--", "x")
    assert process.returncode == 3, process.stderr
    arguments, *modules = process.stdout.splitlines()
    assert arguments == "['-m', '--help', '--', 'x']"
    assert [module.partition(".")[0] for module in modules] == ["autograd_core", "autograd_core", "nn"]


def test_what_is_missing_or_would_change_a_result_is_rejected_by_name(tmp_path):
    expected_errors = {
        "torch.nn.Linearr": "AttributeError: autograd-core, which is running in place of PyTorch, does not implement "
        "torch.nn.Linearr; the nearest that it has: torch.nn.Linear",
        "from torch.optim import Adamm": "torch.optim.Adam",
        "import torch.ao.quantization": "ModuleNotFoundError: autograd-core",
        "torch.ones(1).to(torch.bfloat16)": "bfloat16 (which autograd-core does not implement)",
        "torch.optim.SGD([torch.ones(1)], differentiable=True)": "differentiable",
        "torch.set_default_device('cuda')": "device='cuda'",
        "torch.distributed.init_process_group('gloo', rank=0, world_size=2)": "mpiexec -n 2",
        "torch.sqrt(torch.ones(1), out=torch.ones(1).long())": "cannot be written to out",
        "type('Net', (torch.nn.Module,), {'get_extra_state': list})().state_dict()": "Net.get_extra_state",
        "type('Net', (torch.nn.Conv1d,), {'_conv_forward': list})(1, 1, 1)": "Net._conv_forward",
        "type('Net', (torch.nn.Module,), {'_apply': list})().double()": "Net._apply",
        "torch.nn.Sequential(type('Net', (torch.nn.ReLU,), {'state_dict': list})()).state_dict()": "Net.state_dict",
        "type('Unit', (torch.Tensor,), {'__torch_function__': list})": "Unit.__torch_function__",
        "import nn": "nn.py has the same name as autograd-core's package",
    }
    (tmp_path / "nn.py").touch()
    source = f"""
import torch
for line in {list(expected_errors)}:
    try:
        print(exec(line))
    except Exception as error:
        print(type(error).__name__, error, sep=": ")
torch.ones(1).share_memory_()
"""
    process = run_script(tmp_path, source)
    for expected, actual in zip(expected_errors.values(), process.stdout.splitlines(), strict=True):
        assert expected in actual
    assert (
        "autograd-core, which is running in place of PyTorch, does not implement Tensor.share_memory_" in process.stderr
    )


def test_aliases_work_without_pytorch_and_a_compiled_step_replays():
    source = """
import importlib.machinery, sys
find_spec = importlib.machinery.PathFinder.find_spec
importlib.machinery.PathFinder.find_spec = lambda name, *args: None if name[:5] == "torch" else find_spec(name, *args)
import nn.torchlike
assert "torch" not in sys.modules
nn.torchlike.install_aliases()
nn.torchlike.install_aliases()
import torch, torch.nn.functional as F
model = torch.nn.Sequential(torch.nn.Linear(4, 4), torch.nn.BatchNorm1d(4))
optimizer = torch.optim.Adam(model.parameters(), fused=True)
@torch.compile(mode="max-autotune")
def step(x):
    optimizer.zero_grad()
    F.mse_loss(torch.tanh(model(x)).view(x.shape[0], -1), torch.zeros(x.size())).backward()
    optimizer.step()
for _ in range(4):
    step(torch.randn(8, 4))
torch.set_printoptions(precision=2)
print(step.report().replayed > 0, torch.tensor([0.126]))
"""
    assert run_python("-c", source).split() == ["True", "tensor([0.13])"]


def test_aliases_are_rejected_once_pytorch_is_imported():
    with pytest.raises(RuntimeError, match="torch is already imported"):
        torchlike.install_aliases()
    assert type(ag.ones(1).shape) is tuple


class Scaler(nn.Module):
    def __init__(self):
        self.scale, self.function = nn.Parameter(ag.full((2,), 3.0)), lambda x: x


def test_module_that_cannot_be_rebuilt_keeps_its_state(tmp_path):
    torchlike.save(Scaler(), tmp_path / "model.pt")
    loaded = torchlike.load(tmp_path / "model.pt")
    assert loaded.state_dict()["scale"].tolist() == [3, 3]
    with pytest.raises(RuntimeError, match=r"holds .*<lambda>.*load_state_dict"):
        loaded.eval()


def test_file_cannot_name_an_arbitrary_class_or_function(tmp_path):
    path, tag = tmp_path / "model.pt", "__torchlike__"
    structure = {tag: "module", "module": "pathlib", "class": "Path", "attributes": {}}
    ag.save({tag: "model", "structure": structure, "state": {}}, path)
    with pytest.raises(RuntimeError, match=r"pathlib\.Path is not an imported Module class"):
        torchlike.load(path)()
    ag.save({tag: "function", "name": "ag.save"}, path)
    with pytest.raises(ag.FileFormatError, match="unknown entry"):
        torchlike.load(path)


@pytest.mark.parametrize(("dynamic_axes", "batch_size"), [(None, 2), ({"x": {0: "batch"}}, 5)])
def test_onnx_export_names_its_inputs_and_outputs(dynamic_axes, batch_size):
    model, file, x = nn.MLP([3, 4, 2]), io.BytesIO(), ag.randn(batch_size, 3)
    torchlike.onnx.export(model, (x[:2],), file, input_names=["x"], output_names=["y"], dynamic_axes=dynamic_axes)
    (actual,) = ReferenceEvaluator(onnx.load_from_string(file.getvalue())).run(["y"], {"x": x.numpy()})
    np.testing.assert_allclose(actual, model(x).numpy(), atol=1e-6)


@pytest.mark.parametrize("name", ["get_extra_state", "set_extra_state", "_save_to_state_dict", "_load_from_state_dict"])
def test_state_override_is_rejected_without_the_aliases(name):
    model = nn.Sequential(type("Net", (nn.Module,), {name: list})())
    with pytest.raises(NotImplementedError, match=f"Net.{name}"):
        model.load_state_dict(model.state_dict())


def test_initializer_overrides_run_and_hooks_can_be_cleared(tmp_path):
    source = """
import torch
from torch import nn
def fill_parameters(layer):
    for parameter in layer.parameters():
        nn.init.constant_(parameter, 3)
overrides = dict.fromkeys(["reset_parameters", "_reset_parameters"], fill_parameters)
for base in nn.GroupNorm, nn.LayerNorm, nn.BatchNorm1d, nn.MultiheadAttention:
    print(next(type("Layer", (base,), overrides)(2, 2).parameters()).mean().item())
layer = nn.Identity()
layer.register_forward_hook(lambda *args: 0)
layer._forward_hooks = {}
print(layer(1))
type("Net", (nn.Module,), {"_apply": list})().to("cpu")
torch.optim.SGD([torch.ones(1)]).register_step_post_hook
"""
    process = run_script(tmp_path, source)
    assert process.stdout.split() == ["3.0"] * 4 + ["1"], process.stderr
    assert "does not implement SGD.register_step_post_hook" in process.stderr


def test_function_forward_may_write_to_its_input():
    class Assign(torchlike.autograd.Function):
        @staticmethod
        def forward(ctx, buffer, value):
            buffer.data[0] = value
            ctx.save_for_backward(buffer)
            return buffer

        @staticmethod
        def backward(ctx, gradient):
            return None, gradient[0] * ctx.saved_tensors[0][0]

    buffer, value = ag.zeros(2), ag.tensor(3.0, requires_grad=True)
    Assign.apply(buffer, value).sum().backward()
    assert (buffer.tolist(), value.grad.item()) == ([3, 0], 3)
