"""Seeded random tensors and initializers whose values must match PyTorch's."""

SEEDED_LINES = [
    "L.rand(3, 5); L.rand(4, dtype=L.float64); L.randn(3); L.randn(5, 7); L.randn(2); L.randn(32)",
    "L.randint(10, (7,)); L.randint(-3, 900, (2, 2)); L.randint(2**40, (3,)); L.randperm(20)",
    "L.randperm(3000); L.rand(1); N.ConvTranspose2d(2, 4, 3).bias; N.init.kaiming_uniform_(L.empty(4, 5), 0.3)",
    "L.randn(19, dtype=L.float64); L.empty(20).normal_(1, 2); L.empty(5).uniform_(-1, 3); L.randn_like(L.ones(4))",
    "N.Linear(5, 3).weight; N.Linear(4, 2).bias; N.Conv2d(2, 3, 3).weight; N.Conv2d(2, 3, 3).bias",
    "L.rand(3, generator=L.Generator().manual_seed(2147483647)); L.rand_like(L.ones(2))",
    "N.Embedding(5, 4).weight; N.LSTM(2, 3, 2).bias_hh_l1; N.MultiheadAttention(4, 2).in_proj_weight",
    "N.init.xavier_uniform_(L.empty(4, 5), 2); N.init.xavier_normal_(L.empty(4, 5, 2))",
    "N.init.kaiming_normal_(L.empty(4, 5), mode='fan_out', nonlinearity='tanh')",
    "N.init.orthogonal_(L.empty(3, 7), 2); N.init.eye_(L.empty(2, 3))",
    "L.randint(5, (3,), dtype=None); L.randperm(5, dtype=None); L.randint(256, (9,), dtype=L.uint8)",
    "L.randint_like(L.ones(3), 4, requires_grad=True); L.randint(2, (9,), dtype=L.bool)",
    "L.rand(20_000, dtype=L.float16); L.randn(32, dtype=L.float16)",
    "L.randn(1); L.randn(0); L.randn(4); L.randn(1); L.randn(15); L.randn(2)",
    "L.normal(L.arange(3.0), L.ones(2, 1)); L.normal(1, 2, (3,), requires_grad=True); L.normal(0.0, L.ones(2))",
]
