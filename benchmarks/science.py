"""The steps of three examples (fit_ode, phase_retrieval, fourier_operator), beside eager PyTorch and HIPS autograd."""

from functools import partial
from importlib import import_module

import numpy as np

LEARNING_RATE = 0.005

# The loss and gradient of an ODE's four rates. With these tolerances, each gradient is within 1e-5 of the exact one.

TIMES, RATES = np.linspace(0, 5, 11), np.array([1.3, 1.1, 0.9, 2.7])
TOLERANCES = {"rtol": 1e-6, "atol": 1e-8}


def _compute_growth(stack, t, populations, rates):
    prey, predators = populations
    return stack([prey * (rates[0] - rates[1] * predators), predators * (rates[2] * prey - rates[3])])


def make_our_ode_gradient(is_compiled, **tolerances):
    ag = import_module("autograd_core")

    def compute_growth(t, populations, rates):
        return _compute_growth(ag.stack, t, populations, rates)

    fun, y0 = ag.compile(compute_growth) if is_compiled else compute_growth, ag.ones(2, dtype=ag.float64)

    def compute_gradient():
        rates = ag.tensor(RATES, requires_grad=True)
        ag.solve_ivp(fun, (0, 5), y0, t_eval=TIMES, args=(rates,), **tolerances).y.log().square().mean().backward()
        return rates.grad.numpy()

    return compute_gradient


def make_hips_ode_gradient(**tolerances):
    autograd, xp, integrate = map(import_module, ("autograd", "autograd.numpy", "autograd.scipy.integrate"))

    def compute_growth(populations, t, rates):
        return _compute_growth(xp.array, t, populations, rates)

    def compute_loss(rates):
        args = autograd.builtins.tuple((rates,))
        return xp.mean(xp.log(integrate.odeint(compute_growth, np.ones(2), TIMES, args, **tolerances)) ** 2)

    return partial(autograd.grad(compute_loss), RATES)


def make_torch_ode_gradient(**tolerances):
    """torchdiffeq's `odeint` backpropagates through the solver's steps."""
    torch, odeint = import_module("torch"), import_module("torchdiffeq").odeint

    def compute_gradient():
        rates = torch.tensor(RATES, requires_grad=True)
        fun = partial(_compute_growth, torch.stack, rates=rates)
        odeint(fun, torch.ones(2).double(), torch.tensor(TIMES), **tolerances).log().square().mean().backward()
        return rates.grad.numpy()

    return compute_gradient


def _make_ode_step(make_gradient, _):
    compute_gradient = make_gradient(**TOLERANCES)
    return lambda: float(np.abs(compute_gradient()).sum())


ODE = {
    "ours": partial(_make_ode_step, partial(make_our_ode_gradient, True)),
    "ours, eager": partial(_make_ode_step, partial(make_our_ode_gradient, False)),
    "HIPS autograd": partial(_make_ode_step, make_hips_ode_gradient),
    "torchdiffeq": partial(_make_ode_step, make_torch_ode_gradient),
}

# Adam steps. A problem returns its parameters, its data, and its loss as a function of a library and both.


def _draw_normal(random, dtype, *shape):
    values = random.standard_normal((*shape, 2)) @ ([1, 1j] if np.dtype(dtype).kind == "c" else [1, 0])
    return values.astype(dtype)


def make_phase_retrieval(size):
    random = np.random.default_rng(0)
    image, masks = _draw_normal(random, complex, size, size), np.exp(2j * np.pi * random.random((8, size, size)))

    def compute_loss(xp, parameters, masks, magnitudes):
        return ((xp.abs(xp.fft.fft2(masks * parameters[0])) / size - magnitudes) ** 2).mean()

    return [image], [masks, random.random((8, size, size))], compute_loss


def make_fourier_operator(batch_size, size, width, mode_count):
    draw = partial(_draw_normal, np.random.default_rng(0))
    parameters = [draw("f", 1, width), draw("f", width), draw("f", width, 1) / width, draw("f", 1)]
    for _ in range(3):
        parameters += [draw("F", mode_count, width, width) / width, draw("f", width, width) / width, draw("f", width)]

    def compute_loss(xp, parameters, initial, final):
        x = initial @ parameters[0] + parameters[1]
        for weight, pointwise, bias in zip(parameters[4::3], parameters[5::3], parameters[6::3]):
            modes = xp.einsum("bki,kio->bko", xp.fft.rfft(x, size, 1)[:, :mode_count], weight)
            if hasattr(xp, "relu"):
                x = xp.relu(xp.fft.irfft(modes, size, 1) + (x @ pointwise + bias))
            else:  # HIPS autograd cannot differentiate the padding in irfft
                modes = xp.concatenate([modes, np.zeros((batch_size, size // 2 + 1 - mode_count, width), "F")], 1)
                x = xp.maximum(xp.fft.irfft(modes, axis=1) + (x @ pointwise + bias), 0)
        return ((x @ parameters[2] + parameters[3] - final) ** 2).mean()

    return parameters, [draw("f", batch_size, size, 1), draw("f", batch_size, size, 1)], compute_loss


def _make_tensor_step(module, optimizer_module, is_compiled, make_problem):
    library, (arrays, data, compute_loss) = import_module(module), make_problem()
    parameters, data = [library.tensor(x, requires_grad=True) for x in arrays], list(map(library.tensor, data))
    optimizer = import_module(optimizer_module).Adam(parameters, LEARNING_RATE)

    def train():
        optimizer.zero_grad()
        loss = compute_loss(library, parameters, *data)
        loss.backward()
        optimizer.step()
        return loss

    run = library.compile(train) if is_compiled else train
    return lambda: run().item()


def _make_hips_step(make_problem):
    parameters, data, compute_loss = make_problem()
    compute_gradient = import_module("autograd").value_and_grad(partial(compute_loss, import_module("autograd.numpy")))
    views, step_count = [x.view(x.real.dtype) for x in parameters], 0  # Adam treats the two parts separately
    moments = [(np.zeros_like(x), np.zeros_like(x)) for x in views]

    def step():
        nonlocal step_count
        (loss, gradients), step_count = compute_gradient(parameters, *data), step_count + 1
        for parameter, x, gradient, (mean, square) in zip(parameters, views, gradients, moments):
            g = np.ascontiguousarray(gradient.conj(), parameter.dtype).view(x.dtype)  # its convention is the conjugate
            mean += 0.1 * (g - mean)
            square += 0.001 * (g * g - square)
            x -= LEARNING_RATE / (1 - 0.9**step_count) * mean / (np.sqrt(square / (1 - 0.999**step_count)) + 1e-8)
        return float(loss)

    return step


ADAM_STEPS = {
    "ours": partial(_make_tensor_step, "autograd_core", "nn.optim", True),
    "ours, eager": partial(_make_tensor_step, "autograd_core", "nn.optim", False),
    "PyTorch": partial(_make_tensor_step, "torch", "torch.optim", False),
    "HIPS autograd": _make_hips_step,
}
TASKS = {
    "fit ODE": (ODE, None),
    "phase retrieval 64": (ADAM_STEPS, partial(make_phase_retrieval, 64)),
    "phase retrieval 250": (ADAM_STEPS, partial(make_phase_retrieval, 250)),
    "Fourier operator 64": (ADAM_STEPS, partial(make_fourier_operator, 32, 64, 16, 12)),
    "Fourier operator 250": (ADAM_STEPS, partial(make_fourier_operator, 20, 250, 48, 16)),
}
