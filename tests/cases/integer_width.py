"""Programs whose result depends on the width of NumPy's default integer, which is 32 bits in Pyodide."""

from tests.helpers.assertions import split_table

INTEGER_LINES = split_table("""
L.tensor([100000]) ** 2; L.tensor(100000) ** 2; L.tensor([1, 2**40]); L.tensor([2**31]); L.as_tensor([[1], [2]]); L.tensor(range(3))
L.tensor([True, 2]); L.tensor([np.int32(1)]); L.tensor(np.ones(2, np.int32)); L.tensor([i[0], i[1]]); L.tensor([i[0].int()])
L.arange(100000, 100002) ** 2; L.arange(2**40, 2**40 + 2); L.full((2,), 2**40); L.full((2,), 100000) ** 2; i * 2**40; 2**40 + i
(i > 0) * 100000 * 100000; (i > 0) + 2**40; L.where(i > 0, 100000, 0) ** 2; L.where(i > 0, 2**40, 0); (i > 0).sum(); (x > 0).cumsum(0)
(i.int() + 2**30).sum(); (i.int() + 2**30).cumsum(0); (i.int() + 2**20).prod(); (i.int() + 2**20).cumprod(0); i.byte().sum(); i.short().prod()
(x > 0).sum(1); (x > 0).prod(); (x > 0).long().trace(); (x > 0).int().trace(); i.int().nansum(); i.bincount(); i.bincount(u.detach())
x.argmax() * 2**40; x.argsort(); x.max(0); x.nonzero(); x.count_nonzero(); x.mode(); x.kthvalue(2); i + [1, 2, 3]; L.add(100000, 1); L.mul(100000, 100000)
L.randperm(5); L.randint(5, (3,)); L.randint(2**40, (3,)); p.multinomial(2); L.randint_like(i, 9); i.clone().random_(5)
big[L.arange(70).repeat(9)]; big.gather(1, big.argsort(1)); F.cross_entropy(big, L.arange(70)); F.embedding(L.arange(70).repeat(9), big)
nn.utils.rnn.pack_padded_sequence(c, L.tensor([1, 2, 2]), enforce_sorted=False); nn.utils.rnn.pad_packed_sequence(nn.utils.rnn.pack_sequence([x, y[:2]]))
nn.distributions.Categorical(p).sample((2,)); nn.distributions.Categorical(p).log_prob(i); next(iter(nn.data.DataLoader([(1, 2.0), (3, 4.0)], 2, True)))
L.vmap(lambda row: row.argmax())(x); L.vmap(lambda row, index: row[index])(x, i); L.compile(lambda a: (a.argmax(1), (a > 0).sum(), a[i]))(x)
""")
