"""The models and the training step in JAX. Images have their channels last, and weights are laid out as JAX likes."""

import itertools
from functools import partial

import numpy as np
from workloads import LEARNING_RATE, RESNET_WIDTHS


def _dense(w, name, x):
    return x @ w[f"{name}.weight"] + w[f"{name}.bias"]


def _conv(w, name, x, stride, padding):
    from jax import lax

    layout = ("NHWC", "HWIO", "NHWC")
    out = lax.conv_general_dilated(
        x, w[f"{name}.weight"], (stride,) * 2, [(padding,) * 2] * 2, dimension_numbers=layout
    )
    return out + w[f"{name}.bias"] if f"{name}.bias" in w else out


def _norm(w, name, x, axes):
    """With no axes, by a fresh layer's running statistics."""
    mean, variance = (x.mean(axes, keepdims=True), x.var(axes, keepdims=True)) if axes else (0, 1)
    return (x - mean) * (variance + 1e-5) ** -0.5 * w[f"{name}.weight"] + w[f"{name}.bias"]


def _max_pool(x, size, padding):
    from jax import lax

    return lax.reduce_window(
        x, -np.inf, lax.max, (1, size, size, 1), (1, 2, 2, 1), [(0, 0), *[(padding,) * 2] * 2, (0, 0)]
    )


def sequence(layers, w, x, training):
    import jax

    for at, (name, *arguments) in enumerate(layers):
        match name:
            case "Linear":
                x = _dense(w, at, x)
            case "Conv2d":
                x = _conv(w, at, x, *arguments[3:])
            case "BatchNorm2d":
                x = _norm(w, at, x, (0, 1, 2) * training)
            case "MaxPool2d":
                x = _max_pool(x, 2, 0)
            case "Flatten":
                x = x.transpose(0, 3, 1, 2).reshape(len(x), -1)
            case _:
                x = getattr(jax.nn, name.lower())(x)
    return x


def resnet(w, x, training):
    from jax.nn import relu

    def conv(name, x, stride):
        padding = len(w[f"{name}.0.weight"]) // 2
        return _norm(w, f"{name}.1", _conv(w, f"{name}.0", x, stride, padding), (0, 1, 2) * training)

    x = _max_pool(relu(conv(0, x, 2)), 3, 1)
    for at, (inputs, outputs) in enumerate(RESNET_WIDTHS, 3):
        change = conv(f"{at}.second", relu(conv(f"{at}.first", x, outputs // inputs)), 1)
        x = relu(change + (x if inputs == outputs else conv(f"{at}.skip", x, 2)))
    return _dense(w, 13, x.mean((1, 2)))


def lstm(w, x, training):
    import jax
    import jax.numpy as jnp
    from jax.nn import sigmoid

    def step(state, driven):
        i, f, g, o = jnp.split(driven + state[0] @ w["lstm.weight_hh_l0"] + w["lstm.bias_hh_l0"], 4, 1)
        c = sigmoid(f) * state[1] + sigmoid(i) * jnp.tanh(g)
        return (sigmoid(o) * jnp.tanh(c), c), None

    driven = x.swapaxes(0, 1) @ w["lstm.weight_ih_l0"] + w["lstm.bias_ih_l0"]
    (h, _), _ = jax.lax.scan(step, (jnp.zeros((len(x), 128)),) * 2, driven)
    return _dense(w, "head", h)


def gpt(w, x, training):
    import jax

    x = w["tokens.weight"][x] + w["positions.weight"]
    for name in (f"body.{at}" for at in range(4)):
        qkv = _dense(w, f"{name}.qkv", _norm(w, f"{name}.norm", x, -1)).reshape(*x.shape[:2], 3, 4, -1)
        heads = jax.nn.dot_product_attention(*(qkv[:, :, part] for part in range(3)), is_causal=True)
        x = x + _dense(w, f"{name}.mix", heads.reshape(x.shape))
        wide = _dense(w, f"{name}.mlp.1", _norm(w, f"{name}.mlp.0", x, -1))
        x = x + _dense(w, f"{name}.mlp.3", jax.nn.gelu(wide, approximate=False))
    return _dense(w, "body.5", _norm(w, "body.4", x, -1))


def make_step(model):
    import jax
    import jax.numpy as jnp
    import optax

    import nn  # for the weights' names and shapes

    def compute_loss(w, x, y):
        if model.task != "solve":
            return optax.softmax_cross_entropy_with_integer_labels(model.in_jax(w, x, True), y).mean()

        def u(points):
            return model.in_jax(w, points, True)[:, 0]

        slopes_at = jax.grad(lambda points: u(points).sum())
        slopes, bends = slopes_at(x), jax.grad(lambda points: slopes_at(points)[:, 0].sum())(x)
        return ((slopes[:, 1] + u(x) * slopes[:, 0] - 0.01 * bends[:, 0]) ** 2).mean()

    @partial(jax.jit, donate_argnums=0)
    def advance(state, x, y):
        loss, gradients = jax.value_and_grad(compute_loss)(state[0], x, y)
        updates, moments = adam.update(gradients, state[1])
        return (optax.apply_updates(state[0], updates), moments), loss

    def to_channels_last(name, w):
        return w if name in ("tokens.weight", "positions.weight") else w.transpose(2, 3, 1, 0) if w.ndim == 4 else w.T

    weights = {name: jnp.asarray(to_channels_last(name, values)) for name, _, values in model.weights(model.build(nn))}
    adam = optax.adam(LEARNING_RATE)
    state, predict = (weights, adam.init(weights)), jax.jit(partial(model.in_jax, training=False))
    batches = [(jnp.asarray(np.moveaxis(x, 1, -1) if x.ndim == 4 else x), jnp.asarray(y)) for x, y in model.batches()]
    rotation = itertools.cycle(batches)

    def train():
        nonlocal state
        state, loss = advance(state, *next(rotation))
        return float(loss)

    return train if model.task != "infer" else lambda: float(np.asarray(predict(weights, next(rotation)[0]))[0, 0])
