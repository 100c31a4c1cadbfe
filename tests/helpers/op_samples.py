"""Compare `nn.torchlike` with PyTorch on PyTorch's own op samples, for every op that both offer.

    python -m tests.helpers.op_samples [NAME ...] [--verbose]

Each sample runs in float64, float32, complex128, int64 and bool, where PyTorch supports it, and has one `Outcome`.
"""

import argparse
import inspect
import random
import re
import traceback
import warnings
from collections import Counter
from contextlib import suppress
from enum import Enum
from functools import reduce
from itertools import islice

import numpy as np
import torch
from torch.testing._internal.common_methods_invocations import op_db

from nn import torchlike

DTYPES = (torch.float64, torch.float32, torch.complex128, torch.int64, torch.bool)
TOLERANCES = {"float64": 1e-7, "float32": 2e-4, "float16": 2e-3}  # relative to each element, and to the largest
TOLERANCES |= {"complex128": 1e-7, "complex64": 2e-4}
# The values of these ops are random or uninitialized, so only shapes and dtypes are compared.
NONDETERMINISTIC_PATTERN = r"empty|rand|dropout|rrelu|bernoulli|multinomial|^normal$|^uniform|^exponential|fractional"
# The sign of an eigenvector or a singular vector is arbitrary, so the outputs are squared.
SIGN_AMBIGUOUS_NAMES = ("linalg.eig", "linalg.eigh", "linalg.svd", "svd")
# Among tied elements the index is unspecified, so for integers and booleans only the selected values are compared.
TIE_AMBIGUOUS_NAMES = ("topk", "kthvalue", "median", "mode", "sort")
# PyTorch's gradient is not the derivative: `max_unpool` counts a shared maximum once per window, and `ctc_loss` adds a
# term that only a preceding `log_softmax` cancels.
INEXACT_GRADIENT_PATTERN = r"max_unpool|ctc_loss"


class Outcome(Enum):
    AGREES = "the same shapes, dtypes, values and gradients"
    REJECTED = "an error that names the argument"
    CORRECTED = "a different gradient, which central differences confirm"
    CRASHES = "any other error"
    DIFFERS = "a different result, with no error"
    EXCLUDED = "an argument is sparse, complex32 or bfloat16, or PyTorch raises"


class ExcludedSampleError(Exception):
    pass


def find_function(library, name):
    """Return the function `name` of `library` or, if PyTorch has no such function, the Tensor's method; or None."""
    for owner, reference in ((library, torch), (library.Tensor, torch.Tensor)):
        for path in (name, name + "_") if owner is library.Tensor else (name,):
            if (member := get_member(reference, path)) is not None and not isinstance(member, torch.dtype):
                member = get_member(owner, path)
                return member if member is None or callable(member) else member.__get__
    return None


def get_member(owner, path):
    return reduce(lambda parent, name: getattr(parent, name, None), path.split("."), owner)


def list_offered_ops():
    return [op for op in op_db if find_function(torch, op.name) and find_function(torchlike, op.name)]


def to_array(x):
    return (x.resolve_conj().resolve_neg() if torch.is_tensor(x) else x).detach().numpy()


def convert_argument(library, value, leaves):
    """Return a copy of `value` for `library`, and append the tensors that require grad to `leaves`."""
    if isinstance(value, torch.Tensor):
        if value.layout != torch.strided:
            raise ExcludedSampleError
        convert_argument(library, value.dtype, leaves)
        tensor = library.tensor(to_array(value).copy(), requires_grad=value.requires_grad)
        leaves += [tensor] * value.requires_grad
        return tensor
    if isinstance(value, torch.dtype) and value in (torch.complex32, torch.bfloat16):
        raise ExcludedSampleError
    if isinstance(value, torch.nn.Module):  # such as a distance function, with its default arguments
        return getattr(library.nn, type(value).__name__)()
    if isinstance(value, torch.dtype | torch.memory_format | torch.layout):
        return getattr(library, str(value).removeprefix("torch."))
    if isinstance(value, list | tuple):
        return (list if isinstance(value, list) else tuple)(convert_argument(library, item, leaves) for item in value)
    if isinstance(value, dict):
        return {key: convert_argument(library, item, leaves) for key, item in value.items()}
    return str(value) if isinstance(value, torch.device) else value


def list_outputs(result):
    return [leaf for item in result for leaf in list_outputs(item)] if isinstance(result, list | tuple) else [result]


def evaluate_sample(library, name, sample, upcast=False):
    """Return the outputs and, unless they are nondeterministic, their randomly weighted gradients, as arrays."""
    leaves = []
    args, kwargs = convert_argument(library, ((sample.input, *sample.args), sample.kwargs), leaves)
    args = [x.double() if upcast and torch.is_tensor(x) and x.dtype == torch.float32 else x for x in args]
    if name == "nn.functional.embedding_bag":  # its samples list the weight first
        args = (args[1], args[0], *args[2:])
    if kwargs.get("hermitian") or name == "linalg.cholesky":  # PyTorch's gradient assumes Hermitian perturbations
        args = (args[0] + args[0].mH, *args[1:])
    outputs = list_outputs(find_function(library, name)(*args, **kwargs))
    if name in SIGN_AMBIGUOUS_NAMES:
        rank = min(args[0].shape[-2:])  # the other vectors of a full basis are arbitrary
        outputs = [(y[..., :rank, :rank] if y.ndim == args[0].ndim else y).abs() ** 2 for y in outputs]
    if name in TIE_AMBIGUOUS_NAMES and len(outputs) == 2 and not sample.input.is_floating_point():
        outputs[1] = outputs[1] * 0
    if name == "argsort" and not sample.input.is_floating_point() and not kwargs.get("stable"):
        outputs = [args[0].gather(args[1] if len(args) > 1 else -1, outputs[0])]
    is_deterministic = not re.search(NONDETERMINISTIC_PATTERN, name) and not kwargs.get("dropout_p")
    generator = np.random.default_rng(0)
    terms = []
    for y in outputs:
        y = library.stack([y.real, y.imag]) if library.is_tensor(y) and y.is_complex() else y
        if library.is_tensor(y) and y.is_floating_point():
            weights = library.tensor(generator.standard_normal(tuple(y.shape))).to(y.dtype)
            terms += [(y * weights).sum()] * y.requires_grad
    if leaves and is_deterministic:
        grads = library.autograd.grad(sum(terms), leaves, allow_unused=True) if terms else [None] * len(leaves)
        outputs += [library.zeros_like(x) if grad is None else grad for x, grad in zip(leaves, grads)]
    arrays = [np.asarray(to_array(y) if library.is_tensor(y) else y) for y in outputs]
    return arrays if is_deterministic else list(map(np.zeros_like, arrays))


def describe_difference(actual_arrays, expected_arrays):
    """Return the first difference as text, or None."""
    if len(actual_arrays) != len(expected_arrays):
        return f"{len(actual_arrays)} results, expected {len(expected_arrays)}"
    tolerance = max((TOLERANCES.get(array.dtype.name, 0) for array in expected_arrays), default=0)
    for index, (actual, expected) in enumerate(zip(actual_arrays, expected_arrays)):
        if (actual.shape, actual.dtype) != (expected.shape, expected.dtype):
            return f"result {index} is {actual.dtype}{actual.shape}, expected {expected.dtype}{expected.shape}"
        if expected.dtype.kind in "fc":
            scale = max(np.abs(expected[np.isfinite(expected)]).max(initial=0), 1)
            is_close = np.isclose(actual, expected, tolerance, tolerance * scale, equal_nan=True)
        else:
            is_close = np.asarray(actual == expected)
        if not is_close.all():
            return f"result {index} has {actual[~is_close][:3]}, expected {expected[~is_close][:3]}"
    return None


def is_clear_rejection(error, name, sample):
    """Return whether our own `raise`, or Python's check of the keywords, produced `error`, and it names an argument."""
    if isinstance(error, TypeError) and re.search("does not support complex|discard the imaginary", str(error)):
        return True
    frame = traceback.extract_tb(error.__traceback__)[-1]
    is_deliberate = frame.line.startswith("raise") and "site-packages" not in frame.filename
    is_raw = "translate_error" in frame.line and "convert them" not in str(error)  # NumPy's message, with a prefix
    if (not is_deliberate or is_raw) and "unexpected keyword" not in str(error):
        return False
    parameters = {*sample.kwargs, *inspect.signature(find_function(torchlike, name)).parameters, "dtype"}
    return not parameters.isdisjoint(re.findall(r"\w+", str(error)))


def matches_central_difference(name, sample):
    """Return whether our gradient for the first argument is correct along a random direction, in float64."""
    (x, *args), kwargs = convert_argument(torchlike, ((sample.input, *sample.args), sample.kwargs), [])
    x, generator = x.detach().double().requires_grad_(), np.random.default_rng(0)
    direction = torchlike.tensor(generator.standard_normal(x.shape))
    out, above, below = (
        find_function(torchlike, name)(x + step * direction, *args, **kwargs) for step in (0, 1e-5, -1e-5)
    )
    weights = torchlike.tensor(generator.standard_normal(out.shape))
    (grad,) = torchlike.autograd.grad((out * weights).sum(), [x])
    return np.isclose((grad * direction).sum().item(), ((above - below) * weights).sum().item() / 2e-5, 1e-5, 1e-6)


def compare_sample(name, sample):
    """Return the sample's `Outcome`, and a description of the error or the difference."""
    try:
        expected = evaluate_sample(torch, name, sample)
    except Exception as error:
        return Outcome.EXCLUDED, repr(error)
    try:
        actual = evaluate_sample(torchlike, name, sample)
    except Exception as error:
        return Outcome.REJECTED if is_clear_rejection(error, name, sample) else Outcome.CRASHES, repr(error)
    difference = describe_difference(actual, expected)
    if difference and "has" in difference and getattr(sample.input, "dtype", None) == torch.float32:
        # PyTorch's float32 result may be the less accurate one, so its float64 result decides.
        with suppress(RuntimeError):
            precise = evaluate_sample(torch, name, sample, upcast=True)
            difference = describe_difference(actual, [a.astype(b.dtype) for a, b in zip(precise, expected)])
    is_gradient_inexact = difference and re.search(INEXACT_GRADIENT_PATTERN, name)
    if (
        is_gradient_inexact
        and not describe_difference(actual[:1], expected[:1])
        and matches_central_difference(name, sample)
    ):
        return Outcome.CORRECTED, difference
    return Outcome.DIFFERS if difference else Outcome.AGREES, difference


def compare_op(op, dtypes=DTYPES, max_sample_count=None):
    """Yield (outcome, description) for each sample of `op`, or for a seeded subset of the first ones of each dtype."""
    for dtype in filter(op.supported_dtypes("cpu").__contains__, dtypes):
        with warnings.catch_warnings(action="ignore"):
            requires_grad = op.supports_autograd and (dtype.is_floating_point or dtype.is_complex)
            for seed_generator in random.seed, np.random.seed, torch.default_generator.manual_seed:
                seed_generator(0)
            # `op.sample_inputs` inspects the call stack for each sample, which is slow under pytest.
            samples = op.sample_inputs_func(op, "cpu", dtype, requires_grad)
            samples = list(islice(samples, max_sample_count and 16 * max_sample_count))
            if max_sample_count is not None and len(samples) > max_sample_count:
                samples = random.Random(f"{op.full_name} {dtype}").sample(samples, max_sample_count)
            results = [(sample, *compare_sample(op.name, sample)) for sample in samples]
        for sample, outcome, detail in results:
            yield outcome, "" if outcome is Outcome.AGREES else f"{dtype}: {detail} for {sample.summary()}"


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("names", nargs="*", default=[""], help="regular expressions that select ops")
    parser.add_argument("--verbose", action="store_true", help="print every sample that does not agree")
    options = parser.parse_args()
    ops = [op for op in list_offered_ops() if any(re.search(pattern, op.name) for pattern in options.names)]
    totals = Counter()
    for op in ops:
        results = list(compare_op(op))
        totals.update(outcome for outcome, _ in results)
        for outcome in (Outcome.REJECTED, Outcome.CRASHES, Outcome.DIFFERS):
            descriptions = [description for actual, description in results if actual is outcome]
            for description in descriptions[: None if options.verbose else 1]:
                print(f"{op.full_name} {outcome.name} {len(descriptions)}/{len(results)} {description}", flush=True)
    compared_count = totals.total() - totals[Outcome.EXCLUDED]
    print(f"\n{len(ops)} of {len(op_db)} ops; {totals[Outcome.AGREES] / compared_count:.2%} of {compared_count} agree")
    for outcome in Outcome:
        print(f"{totals[outcome]:6} {outcome.value}")


if __name__ == "__main__":
    main()
