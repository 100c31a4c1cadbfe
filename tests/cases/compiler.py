"""State changes, function bodies and models for the compiler tests on the CPU and on the GPU."""

import nn

STATE_CHANGES = """
w.optimizer.param_groups[0]["lr"] = 0.02 / n
w.optimizer.param_groups[0]["betas"] = (0.9 - n / 20, 0.99)
m.train(n % 2 == 1)
m.load_state_dict({name: t * 0.5 if t.is_floating_point() else t for name, t in m.state_dict().items()})
w.optimizer.load_state_dict(w.optimizer.state_dict())
m.first.weight.requires_grad = n % 2 == 1
m.last.weight.data = ag.randn(16, 3).T.clone()
m.last.weight.data *= 0.5
m.last.bias.data[0] = n
w.set_factor(1 / n)
w.set_factor(n)
G["SCALE"] = n / 2
w.settings["decay"] = n / 10
w.settings["mode"] = "".join(["pla", "in" * (n % 2)])
m.gain = n / 3
type(m).gain = n / 3
m.activation = [ag.relu, ag.sigmoid][n % 2]
m.norm.momentum = 1 / n
w.array[0] = n
w.array = np.full(3, n, "f")
w.offset = ag.randn(3)
w.offset += 1
w.size = 8 - n % 3
w.options = {"weight": 1 / n}
w.retained.append(m.last.weight.detach())
w.retained.append(m.last.weight.clone())
w.retained.append(m.state_dict()["norm.running_mean"])
m.last.weight.grad.zero_()
n == 3 and m.extra.append(nn.Sigmoid())
n == 3 and m.last.register_forward_hook(lambda layer, inputs, output: output * 2)
n == 3 and m.last.weight.register_hook(lambda g: -g)
n == 3 and setattr(type(m), "forward", lambda self, x: self.last(self.first(x)))
n == 3 and setattr(m, "last", nn.Linear(16, 3))
n == 3 and setattr(w, "optimizer", nn.optim.SGD(m.parameters(), 0.1, 0.9))
ag.manual_seed(n % 2)
"""

# Each case is the body of `def f(x)`, and a substring of its eager fallback reason (None if every call is replayed).
FUNCTION_BODIES = [
    ("log.append(x.sum().item()); log.append(x * 2)", None),
    ("state.count += 1; return x * state.count", None),
    ("global total; total = total + x; return total", None),
    ("state.last = (x * p).detach().clone(); return state.last", None),
    ("return x.exp() if x.sum() > 0 else x.tanh()", None),
    ("return {'sum': x.sum().item(), 'n': len(x), 'parts': [x.max(0), x.argmax().item()]}", None),
    ("return x[: int((x > 0).sum())] * 2", None),
    ("return x + ag.randn(4) * ag.rand(4)[ag.randperm(4)] + F.dropout(x, 0.5)", None),
    ("y = x * ag.rand(4); return y if y.sum() > 0 else y + ag.rand(4)", None),
    ("(p * x).sum().backward(); return p.grad", None),
    ("(p * x).square().sum().backward(); p.data -= 0.1 * p.grad; p.grad.zero_()", None),
    ("(p * x).square().sum().backward(); p.data = p.data - 0.1 * p.grad; p.grad = None", None),
    ("x.requires_grad_(); x.sin().sum().backward()", None),
    ("x *= 2; x[0] = 5; return x", None),
    ("old = q.clone(); q.copy_(x); x.copy_(old); return old", None),
    ("q.add_(x); return q * 2 if q.sum() > 0 else q.sub_(1)", None),
    ("return ag.grad(lambda v: ag.grad(lambda u: (u * v).sin().sum())(v).sum())(x)", None),
    ("return ag.vmap(ag.grad(lambda v: (v * q).tanh().sum()))(x.expand(3, 4))", None),
    ("return ag.hessian(lambda v: (v**3).sum() * v[0])(x)", None),
    ("return ag.jvp(ag.grad(lambda v: (v * q).sin().sum()), (x,), (q,))", None),
    ("return inner(x) + 1", None),
    ("return ag.leaky_relu(x, 0.1) + getattr(ag, 'lerp')(x, q, 0.5) * ag.is_grad_enabled()", None),
    ("state.count += 1; return ag.tensor([1.0] * state.count) * len(state.count * (x, x))", None),
    ("a = ag.empty(4).normal_((x * q).exp().sum().item()); return a - ag.rand(4) * 2", None),
    ("f.calls = getattr(f, 'calls', 0) + 1; return x * f.calls", None),
    ("Kind.made = getattr(Kind, 'made', 0) + 1; return x * Kind.made", "changes Python objects"),
    ("w.seen = getattr(w, 'seen', 0) + 1; return x * w.seen", None),
    ("return lazy(x[None]).detach().clone()", "changes Python objects"),
    ("print('', end=''); return x * 2", None),
    ("\n if state.count: log.append(np.random.rand())\n return x * 2", None),
    ("\n if x.sum() > 0: log.append(np.random.rand())\n return x * 2", "rand"),
    ("return x * (type(x) is ag.Tensor) * (type(len(x)) is int)", None),
    ("return x * (type(w) is ag.Tensor)", "use isinstance"),
    ("return [cls is ag.Tensor for cls in map(type, [x])]", "type may have side effects"),
    ("\n state.count += 1\n if state.count == 3:\n  log.append(np.random.rand())\n return x * 2", "line 4"),
    ("\n try:\n  x[9]\n except IndexError:\n  pass\n finally:\n  log.append(np.random.rand())", "rand"),
    ("return x * np.random.rand()", "rand"),
    ("return x * next(counter)", "count"),
    ("log.append(len(log)); return x * len(log)", "also read"),
    ("state.table[len(state.table)] = x", None),
    ("array[0] += 1; return x * array", "changes Python objects"),
    ("return x * math.exp(x[0].item()) * (math.isnan(x[1].item()) is False), math.floor(x[2].item())", None),
    ("return x * float(x[0])", "Python float"),
    ("return ag.tensor(np.sort(x.numpy()))", "np.sort"),
    ("return x[x > 0]", "mask"),
    ("log.append(f'{x[0]:.2f}')", "text"),
    ("ag.manual_seed(3); return x + ag.rand(4)", "seeded"),
    ("return (p * x).sum()", None),
    ("y = p * x; y.register_hook(lambda g: g * 2); return y.sum()", "registers a hook"),
    ("v = x.clone().requires_grad_(); return v, v * p", "a leaf"),
    ("return x.view(2, 2)", None),
    ("import time; return x", "import"),
    ("\n try: return x.tolist()\n except BaseException: return 0", "read into Python"),
]

MODELS = {
    "mlp": (lambda: nn.MLP([301, 173, 59, 7]), (37, 301)),
    "cnn": (lambda: nn.ConvNet((3, 21, 18), 7, (20, 33), hidden=(30,)), (9, 3, 21, 18)),
    "vgg": (lambda: nn.ConvNet((3, 16, 12), 7, (16, 24), 2, batch_norm=True), (8, 3, 16, 12)),
    "resnet": (lambda: nn.ResNet18(7), (4, 3, 32, 32)),
    "gpt": (lambda: nn.GPT(7, 16, 32, 2, 2, dropout=0.1), (3, 16)),
}
