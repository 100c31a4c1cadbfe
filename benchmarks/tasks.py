"""What is neither a training step nor one function. Each contender returns a `step()`, whose numbers must agree."""

import gzip
import itertools
import os
import tempfile
from functools import partial
from importlib import import_module
from pathlib import Path

import numpy as np

FASHION_MNIST = Path(os.environ.get("FASHION_MNIST", "/usr/share/datasets/fashion-mnist"))


def _make_arrays(*shapes):
    random = np.random.default_rng(0)
    return [(random.standard_normal(shape) / np.sqrt(np.prod(shape[-1:]))).astype(np.float32) for shape in shapes]


def _import_torch_api(module):
    return import_module(module if module == "torch" else "nn.torchlike")


# Transforms, beside JAX

TRANSFORMS = {
    "grad": lambda T, f, w, xs: T.grad(f)(w, xs),
    "jvp": lambda T, f, w, xs: T.jvp(lambda w: f(w, xs), (w,), (w,))[1],
    "hvp": lambda T, f, w, xs: T.jvp(lambda w: T.grad(f)(w, xs), (w,), (w,))[1],
    "hessian": lambda T, f, w, xs: T.hessian(lambda x: f(w, x))(xs[0]),
    "vmap of grad": lambda T, f, w, xs: T.vmap(T.grad(f), (None, 0))(w, xs),
}


def _make_transform_step(module, is_compiled, case):
    (transform, size), T = case, import_module(module)
    arrays = import_module("jax.numpy") if module == "jax" else T
    w, xs = map(arrays.array if module == "jax" else T.tensor, _make_arrays((size, size), (size // 4, size)))

    def f(w, x):
        return (arrays.tanh(arrays.tanh(x @ w) @ w) ** 2).sum()

    def run(w, xs):
        return (TRANSFORMS[transform](T, f, w, xs) ** 2).sum()

    if is_compiled:
        run = T.jit(run) if module == "jax" else T.compile(run)
    return lambda: run(w, xs).item()


TASKS = {
    f"{transform} {size}{' compiled' * is_compiled}": (
        {
            "ours": partial(_make_transform_step, "autograd_core", is_compiled),
            "JAX": partial(_make_transform_step, "jax", is_compiled),
        },
        (transform, size),
    )
    for transform, size, is_compiled in itertools.product(TRANSFORMS, (16, 200), (False, True))
}

# NumPy code, beside HIPS autograd


def _make_numpy_step(module, size):
    xp = import_module("autograd.numpy" if module == "autograd" else "numpy")
    x, w = (array.astype(float) for array in _make_arrays((size, size), (size, 10)))

    def loss(w):
        scores = xp.dot(xp.tanh(x * xp.mean(w, axis=1)), w)
        return xp.mean(xp.log(xp.sum(xp.exp(scores), axis=1)) - scores[:, 0]) + 0.1 * xp.sum(w**2)

    gradient = import_module(module).grad(loss)
    return lambda: float(np.abs(gradient(w)).sum())


NUMPY_CODE = {
    "ours": partial(_make_numpy_step, "autograd_core"),
    "HIPS autograd": partial(_make_numpy_step, "autograd"),
}
TASKS |= {f"NumPy code {size}": (NUMPY_CODE, size) for size in (16, 600)}

# Data, files and new shapes, beside PyTorch


def _make_data_loader_step(module, _):
    L = _import_torch_api(module)
    data = L.utils.data.TensorDataset(*map(L.tensor, _make_arrays((10_000, 1, 28, 28), (10_000,))))
    return lambda: sum(len(x) for x, _ in L.utils.data.DataLoader(data, batch_size=64, shuffle=True))


def _make_save_load_step(module, _):
    L, directory = _import_torch_api(module), tempfile.TemporaryDirectory()
    state = {f"layer{n}": L.tensor(array) for n, array in enumerate(_make_arrays(*[(500, 500)] * 20))}

    def step():
        L.save(state, path := Path(directory.name) / "model")
        return L.load(path)["layer7"][0, 0].item()

    return step


def _make_new_shape_step(module, _):
    """A convolution, a pool and a product, forward and backward, on a size that the process has not seen."""
    L, sizes = _import_torch_api(module), list(itertools.product(range(20, 60), range(20, 60), range(8, 24)))
    np.random.default_rng(0).shuffle(sizes)
    shapes, F = iter(sizes), L.nn.functional
    w = L.tensor(_make_arrays((24, 3, 3, 3))[0], requires_grad=True)

    def step():
        height, width, batch = next(shapes)
        x = F.max_pool2d(F.conv2d(L.ones(batch, 3, height, width), w).relu(), 2).flatten(1)
        (loss := (x @ x.T).mean()).backward()
        return loss.item()

    return step


def _make_our_load_step(_):
    return lambda: float(import_module("nn").datasets.fashion_mnist(FASHION_MNIST)[0][0][0].sum())


def _make_numpy_load_step(_):
    def read(part):
        contents = gzip.decompress((FASHION_MNIST / f"{part}-images-idx3-ubyte.gz").read_bytes())
        return np.frombuffer(contents, np.uint8, offset=16) / np.float32(255)

    def step():
        train, _test = read("train"), read("t10k")
        return float(train[:784].sum())

    return step


for name, maker in {
    "DataLoader": _make_data_loader_step,
    "save and load": _make_save_load_step,
    "new shape": _make_new_shape_step,
}.items():
    TASKS[name] = {"ours": partial(maker, "autograd_core"), "PyTorch": partial(maker, "torch")}, None
TASKS["load Fashion-MNIST"] = {"ours": _make_our_load_step, "gzip and NumPy": _make_numpy_load_step}, None

# Pictures and explanations of LeNet's loss, which have no peer


def _make_visualization_step(show):
    ag, nn = import_module("autograd_core"), import_module("nn")
    loss = nn.functional.cross_entropy(nn.LeNet5()(ag.ones(4, 1, 28, 28)), ag.arange(4))
    loss.backward(retain_graph=True)
    return lambda: len(show(ag, loss))


TASKS["draw"] = {"ours": _make_visualization_step}, lambda ag, loss: ag.draw(loss)._repr_svg_()
TASKS["explain"] = {"ours": _make_visualization_step}, lambda ag, loss: str(ag.explain(loss))
