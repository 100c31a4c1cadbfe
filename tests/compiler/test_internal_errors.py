"""A stale name in generated code raises, while a guard that fails on a changed user object falls back."""

import pytest

import autograd_core as ag
import nn
from autograd_core import views
from autograd_core.compiler.code_writer import CodeWriter
from autograd_core.compiler.runtime import helpers


def replace_in_generated_code(monkeypatch, old, new):
    define_function = CodeWriter.define_function

    def define_modified_function(writer, source, name):
        assert old in source
        return define_function(writer, source.replace(old, new), name)

    monkeypatch.setattr(CodeWriter, "define_function", define_modified_function)


class UserParameter(nn.Parameter):
    pass


@pytest.mark.parametrize("parameter_class", [nn.Parameter, UserParameter])
@pytest.mark.parametrize(
    ("old", "new", "error_class"),
    [
        ("._value", "._stale_name", AttributeError),
        ("._grad", "._stale_name", AttributeError),
        ("._node.op", "._node.stale_name", AttributeError),
        ("len(arguments)", "stale_name(arguments)", NameError),
    ],
)
def test_stale_name_in_generated_code_raises(monkeypatch, parameter_class, old, new, error_class):
    replace_in_generated_code(monkeypatch, old, new)
    weight = parameter_class(ag.ones(3))
    step = ag.compile(lambda: (weight * weight).sum().backward())
    with pytest.raises(error_class, match="stale_name"):
        step()


def test_stale_name_in_a_runtime_helper_raises(monkeypatch):
    monkeypatch.setattr(helpers, "views", type(views)(views.__name__))
    x = ag.ones(3)
    with pytest.raises(AttributeError, match=r"autograd_core\.views"):
        ag.compile(lambda: x.add_(1))()


def test_internal_error_restores_the_generator_state(monkeypatch):
    expected = ag.rand(3).tolist()
    ag.manual_seed(0)
    replace_in_generated_code(monkeypatch, "    except c", "        stale_name\n    except c")
    with pytest.raises(NameError, match="stale_name"):
        ag.compile(lambda: ag.rand(3))()
    assert ag.rand(3).tolist() == expected


def test_tensor_that_no_longer_requires_grad_fails_its_guard():
    weight = ag.ones(2, requires_grad=True)
    step = ag.compile(lambda: weight.detach() * (1 + weight.requires_grad))
    assert step().tolist() == [2, 2]
    weight.requires_grad = False
    assert step().tolist() == [1, 1]


@pytest.mark.parametrize("base", [object, nn.Module])
def test_deleted_slot_fails_its_guard(base):
    class Settings(base):
        __slots__ = ("scale",)

    settings = Settings()
    settings.scale = 2
    step = ag.compile(lambda x: x * getattr(settings, "scale", 3))
    assert (step(ag.ones(())).item(), step.report().replayed) == (2, 1)
    del settings.scale
    assert step(ag.ones(())).item() == 3


def test_attribute_error_in_user_code_fails_the_guard():
    class Key:
        __hash__ = object.__hash__

        def __eq__(self, other):
            return ag.ones(1).missing_attribute

    table = {"a": 1}
    step = ag.compile(lambda x: x * len(table))
    assert (step(ag.ones(())).item(), step.report().replayed) == (1, 1)
    table.clear()
    table[Key()] = 1
    assert step(ag.ones(())).item() == 1


def test_updated_tensor_that_becomes_a_scalar_fails_its_guard():
    x = ag.ones(3, dtype=ag.float64)
    step = ag.compile(lambda: x.add_(1))
    assert (step().tolist(), step.report().replayed) == ([2, 2, 2], 1)
    x.data = ag.tensor(5.0, dtype=ag.float64)
    assert step().item() == 6


def test_updated_tensor_that_moves_to_the_gpu_fails_its_guard(gpu):
    x = ag.ones(3)
    step = ag.compile(lambda: x.add_(1))
    assert (step().tolist(), step.report().replayed) == ([2, 2, 2], 1)
    x.data = x.cuda()
    assert step().tolist() == [3, 3, 3]
