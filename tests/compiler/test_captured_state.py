"""Compiled functions match eager execution when they capture mutable state in Python objects of many types."""

import copy
import os
import pickle
import random
import sys
from types import SimpleNamespace

import pytest

import autograd_core as ag
import nn
from autograd_core.compiler.trace import captured_state

IMPORTS = """
import argparse, collections, collections.abc, contextlib, dataclasses, enum, functools, itertools, types, weakref
import numpy as np
import autograd_core as ag
import nn
"""
# Each holder `@` of a number has: a statement that creates it, an expression that reads it, and a write of `n`.
HOLDERS = [
    ("@ = [1]", "@[0]", "@[0] = n"),
    ("@ = []", "len(@)", "@.append(n)"),
    ("@ = {'a': [1]}", "@['a'][-1]", "@['a'] = [0, n]"),
    ("@ = collections.defaultdict(int)", "@.default_factory()", "@.default_factory = lambda n=n: n"),
    ("@ = collections.OrderedDict(a=1, b=2)", "next(iter(@.values()))", "@.move_to_end(next(iter(@)))"),
    ("@ = collections.deque([1])", "@[-1]", "@.append(n)"),
    ("@ = collections.deque([1, 2], 3)", "sum(@) * @[0]", "@.append(n)"),
    ("@ = collections.deque([1, 2])", "@[0]", "@.rotate()"),
    ("@ = argparse.Namespace(a=1)", "@.a", "@.a = n"),
    ("@ = frozendict(a=[1])", "@['a'][0]", "@['a'][0] = n"),
    ("@ = dataclasses.make_dataclass('C', ['a'], frozen=True)(1)", "@.a", "object.__setattr__(@, 'a', n)"),
    ("@ = contextlib.nullcontext(1)", "@.__enter__()", "@.enter_result = n"),
    ("@ = type('C', (), {'a': 1})()", "type(@).a", "type(@).a = n"),
    ("@ = collections.Counter()", "@['a']", "@['a'] = n"),
    ("@ = collections.ChainMap({'a': 1})", "@['a']", "@.maps[0]['a'] = n"),
    ("@_table = {'a': 1}; @ = types.MappingProxyType(@_table)", "@['a']", "@_table['a'] = n"),
    ("@ = bytearray(1)", "@[0]", "@[0] = n"),
    ("@ = {1}", "sum(@)", "@.add(n)"),
    ("@_key = nn.Parameter(1.0); @ = set()", "(@_key in @)", "@.symmetric_difference_update({@_key})"),
    ("@ = enumerate(range(99))", "next(@)[0]", "next(@)"),
    ("@ = zip(range(99))", "next(@)[0]", "next(@)"),
    ("@ = map(abs, range(99))", "next(@)", "next(@)"),
    ("@ = reversed(range(99))", "next(@)", "next(@)"),
    ("@ = itertools.chain(range(99))", "next(@)", "next(@)"),
    ("@ = (i for i in range(99))", "next(@)", "next(@)"),
    ("@ = np.array([1j])", "float(abs(@[0]))", "@.fill(n * 1j)"),
    ("@ = np.array([1], object)", "@[0]", "@[0] = n"),
    ("@ = np.zeros(1, [('a', 'f')])", "float(@['a'][0])", "@['a'] = n"),
    ("@_array = np.zeros(1, [('a', 'f')]); @ = @_array[0]", "float(@['a'])", "@_array['a'] = n"),
    ("@ = np.zeros(2)[:1]", "float(@.base[1])", "@.base[1] = n"),
    ("@ = np.ma.array([1.0])", "float(@[0])", "@[0] = n"),
    ("@ = ag.ones(())", "@", "@.fill_(n)"),
    ("@ = types.SimpleNamespace(a=1)", "@.a", "@.a = n"),
    ("@ = types.SimpleNamespace()", "getattr(@, 'a', 1)", "@.a = n"),
    ("@ = types.SimpleNamespace(a=1)", "(0 if hasattr(@.a, '__len__') else @.a)", "@.a = n / 2"),
    ("@ = [1]", "(0 if isinstance(@[0], collections.abc.Iterable) else @[0])", "@[0] = n"),
    ("@ = dataclasses.make_dataclass('C', ['a'], slots=True)(1)", "@.a", "@.a = n"),
    ("@ = type('C', (dict,), {'__getattr__': dict.__getitem__})(a=1)", "@.a", "@['a'] = n"),
    ("@ = type('C', (), {'a': 1, '__call__': functools.singledispatchmethod(lambda s, x: s.a)})()", "@(0)", "@.a = n"),
    ("@ = type('C', (), {'a': 1, '__call__': functools.partialmethod(lambda s: s.a)})()", "@()", "type(@).a = n"),
    ("@ = type('C', (), {'a': 1, '__repr__': lambda s: 'x' * s.a})()", "len(f'{@}')", "@.a = n"),
    ("@ = type('C', (), {'a': 1, 'b': property(lambda s: s.a)})()", "@.b", "@.a = n"),
    ("@ = type('C', (float,), {'a': 1})()", "@.a", "@.a = n"),
    ("@ = types.ModuleType('m'); @_values = [1]; @.__getattr__ = lambda name: @_values[0]", "@.a", "@_values[0] = n"),
    ("@ = lambda a=1: a", "@()", "@.__defaults__ = (n,)"),
    ("@ = lambda *, a=1: a", "@()", "@.__kwdefaults__['a'] = n"),
    ("@ = lambda: 0; @.a = 1", "@.a", "@.a = n"),
    ("@ = functools.partial(lambda a: a, a=1)", "@()", "@.keywords['a'] = n"),
    ("@ = functools.partial(abs); @.a = 1", "@.a", "@.a = n"),
    ("@ = wrap(lambda: 0); @.a = 1", "@.a", "@.a = n"),
    ("@_values = [1]; @ = functools.cache(lambda: @_values[0])", "@()", "@_values[0] = n; @.cache_clear()"),
    ("@_owner = type('C', (), {'a': 1})(); @ = weakref.ref(@_owner)", "@().a", "@_owner.a = n"),
    ("@ = enum.Enum('E', {'A': [1]})", "@.A.value[0]", "@.A.value[0] = n"),
    ("@ = ValueError(1)", "@.args[0]", "@.args = (n,)"),
    ("@ = nn.Module(); @.held = collections.deque()", "len(list(@.parameters()))", "@.held.append(nn.Parameter(1.0))"),
]


def run_program(wrap, holders, inner_writes, outer_writes):
    """Write the holders at `inner_writes` inside the function, and those at `outer_writes[n]` before call n."""
    statements = [[part.replace("@", f"h{index}") for part in holder] for index, holder in enumerate(holders)]
    body = [
        f"terms = [{', '.join(read for _, read, _ in statements)}]",
        *(statements[index][2] for index in inner_writes),
    ]
    scope = {"wrap": wrap, "__name__": "program"}
    source = "\n    ".join(["def step(x, n):", *body, "return ag.stack([x * term for term in terms])"])
    exec("\n".join([IMPORTS, *(create for create, _, _ in statements), source]), scope)
    step, results = wrap(scope["step"]), []
    for n, indices in enumerate(outer_writes, 2):
        for index in indices:
            exec(statements[index][2], scope | {"n": n})
        results.append(step(ag.ones(()), 2 + n // 3).tolist())
    return results


def assert_compiled_matches_eager(*program):
    assert run_program(ag.compile, *program) == run_program(lambda function: function, *program), program


@pytest.mark.parametrize("holder", HOLDERS, ids=lambda holder: holder[0])
@pytest.mark.parametrize("inner_writes", [[], [0]], ids=["set outside", "set inside too"])
def test_holder_matches_eager(holder, inner_writes):
    assert_compiled_matches_eager([holder], inner_writes, [[], [], [0], [], [0], [0], []])


@pytest.mark.parametrize("seed", range(int(os.environ.get("FUZZ_SEED_COUNT", 60))))
def test_random_program(seed):
    generator = random.Random(seed)
    holders = generator.choices(HOLDERS, k=generator.randint(1, 3))
    writes = [[index for index in range(len(holders)) if generator.random() < 0.3] for _ in range(10)]
    assert_compiled_matches_eager(holders, writes[0], writes[1:])


def test_appended_list_passes_isinstance_check():
    metrics = {"loss": []}

    @ag.compile
    def step(x):
        if not isinstance(metrics["loss"], list):
            metrics["loss"] = []
        metrics["loss"].append(x.item())

    for value in range(3):
        step(ag.tensor(value))
    assert (metrics, step.report().replayed) == ({"loss": [0, 1, 2]}, 3)


def test_compiled_function_updates_own_attribute():
    @ag.compile
    def step(x):
        step.call_count += 1
        return x * step.call_count

    step.call_count = 0
    assert ([step(ag.ones(())).item() for _ in range(3)], step.report().replayed) == ([1, 2, 3], 3)


def test_unanalyzed_function_aborts_trace(monkeypatch):
    monkeypatch.setattr(captured_state, "UNUSED_METHODS", captured_state.UNUSED_METHODS | {"__call__"})
    values = [1]
    read_value = type("Reader", (), {"__call__": lambda self: values[0]})()
    step = ag.compile(lambda x: x * read_value())
    assert [step(ag.ones(())).item() for values[0] in (1, 2)] == [1, 2]
    assert "cannot follow" in str(step.report())


def test_trace_function_receives_line_events():
    lines, is_verbose = [], False

    def step(x):
        if is_verbose:
            print(x)
        return x * 2

    def record_line(frame, event, argument):
        lines.extend([frame.f_lineno] if event == "line" and frame.f_code is step.__code__ else [])
        return record_line

    previous, compiled = sys.gettrace(), ag.compile(step)
    sys.settrace(record_line)
    try:
        compiled(ag.ones(1))
    finally:
        sys.settrace(previous)
    assert (len(lines), compiled.report().replayed) == (2, 1)


@ag.compile
def double(x):
    return x * 2


@pytest.mark.parametrize("make_copy", [copy.deepcopy, lambda value: pickle.loads(pickle.dumps(value))])
def test_compiled_functions_and_modules_can_be_copied(make_copy):
    layer, x = nn.LazyLinear(2), ag.ones(1, 3)
    compiled = ag.compile(layer)
    with ag.no_grad():
        expected = compiled(x).tolist()
        assert layer(x).tolist() == expected
        copied = make_copy(SimpleNamespace(model=compiled, double=double, absolute=ag.compile(abs)))
        layer.weight.zero_()
        assert (copied.model(x).tolist(), copied.model.report().replayed) == (expected, 1)
    assert (copied.double is double, copied.absolute(-x).tolist()) == (True, x.tolist())
