"""Short programs that use Module's hooks, containers and utilities, each run here and in PyTorch."""

import copy

import pytest
import torch

import autograd_core as ag
import nn
from nn import torchlike
from tests.cases.layers import LAYER_LINES, split_layer_line
from tests.helpers.assertions import assert_close, make_normal

pytestmark = pytest.mark.filterwarnings("ignore::UserWarning", "ignore::FutureWarning")


def assert_same_results(program):
    """Assert that the generator `program(library, library.nn)` yields the same values in both libraries."""
    results = []
    for L in torchlike, torch:
        L.manual_seed(0)
        results.append([x.detach().clone() if hasattr(x, "detach") else x for x in program(L, L.nn)])
    for actual, expected in zip(*results, strict=True):
        if isinstance(expected, torch.Tensor):
            assert_close(actual, expected)
        else:
            assert actual == expected


def yield_state(module):
    yield list(module.state_dict())
    yield from module.state_dict().values()


def test_seeded_initial_parameters_match_pytorch(subtests):
    for constructor in sorted({split_layer_line(line)[0] for line in LAYER_LINES}):
        with subtests.test(constructor):
            assert_same_results(lambda L, N, constructor=constructor: yield_state(eval(constructor)))


@pytest.mark.parametrize("layer", ["RNN", "GRU", "LSTM"])
@pytest.mark.parametrize("lengths", [[5, 5, 3, 1], [2, 5, 2, 4]])
def test_packed_sequence_matches_pytorch(layer, lengths):
    def program(L, N):
        is_sorted, rnn = lengths[0] == 5, N.utils.rnn
        model = getattr(N, layer)(3, 4, 2, bidirectional=True)
        x, h = L.randn(4, 6, 3, requires_grad=True), L.randn(4, 4, 4, requires_grad=True)
        packed = rnn.pack_padded_sequence(x, L.tensor(lengths), batch_first=True, enforce_sorted=is_sorted)
        yield from packed
        output, state = model(packed, (h, h * 2) if layer == "LSTM" else h)
        padded, output_lengths = rnn.pad_packed_sequence(output, is_sorted, -1, total_length=7)
        (padded.sin().sum() + state[1].square().sum()).backward()
        yield from (padded, output_lengths, *state, x.grad, h.grad, *(p.grad for p in model.parameters()))

    assert_same_results(program)


def test_sequence_padding_matches_pytorch():
    def program(L, N):
        padded, lengths = L.randn(4, 40, 2), L.arange(40) % 4 + 1  # the order of equal lengths is unspecified
        output, state = N.GRU(2, 3)(N.utils.rnn.pack_padded_sequence(padded, lengths, enforce_sorted=False))
        yield from (*N.utils.rnn.pad_packed_sequence(output), state)
        rnn, sequences = N.utils.rnn, [L.randn(length, 2) for length in (2, 4, 1)]
        yield rnn.pad_sequence(sequences)
        yield rnn.pad_sequence([L.arange(2), L.arange(0), L.arange(3)], True, 9, "left").tolist()
        yield from rnn.unpack_sequence(rnn.pack_sequence(sequences, enforce_sorted=False))

    assert_same_results(program)


@pytest.mark.parametrize("name", ["weight_norm", "spectral_norm"])
@pytest.mark.parametrize("is_parametrization", [False, True])
@pytest.mark.parametrize("layer", ["Conv2d", "ConvTranspose2d"])
def test_normalized_weight_matches_pytorch(name, is_parametrization, layer):
    def program(L, N):
        model = getattr(N.utils.parametrizations if is_parametrization else N.utils, name)(getattr(N, layer)(3, 4, 2))
        optimizer, x = L.optim.SGD(model.parameters(), 0.1), L.randn(2, 3, 4, 4)
        yield from yield_state(model)
        for _ in range(2):
            optimizer.zero_grad()
            (model(x) * model(x + 1)).mean().backward()
            optimizer.step()
        yield from yield_state(model)
        yield model.eval()(x)
        if is_parametrization:
            N.utils.parametrize.remove_parametrizations(model, "weight")
        else:
            getattr(N.utils, f"remove_{name}")(model)
        yield from (type(model).__name__, model(x), *yield_state(model))

    assert_same_results(program)


@pytest.mark.parametrize("namespace", [nn.utils, nn.utils.parametrizations])
def test_normalized_weights_compile(namespace):
    def step(model, x):
        model.zero_grad()
        model(x).square().sum().backward()

    def make_model():
        ag.manual_seed(0)
        return nn.Sequential(namespace.spectral_norm(nn.Linear(3, 4)), namespace.weight_norm(nn.Linear(4, 2))).double()

    model, model_copy, compiled, x = make_model(), make_model(), ag.compile(step), ag.tensor(make_normal(5, 3))
    for _ in range(4):
        step(model, x)
        compiled(model_copy, x)
    assert not compiled.report().eager
    for actual, expected in zip(model_copy.parameters(), model.parameters(), strict=True):
        assert_close(actual.grad, expected.grad)


def test_backward_hooks_match_pytorch():
    def program(L, N):
        first, second, calls = N.Linear(3, 2), N.Bilinear(2, 2, 2), []

        def record_call(module, grad_input, grad_output):
            calls.extend([type(module).__name__, *grad_input, *grad_output])

        first.register_full_backward_hook(record_call)
        second.register_full_backward_hook(record_call)
        handle = second.register_full_backward_hook(lambda m, grads, _: (grads[0].clamp_min(0), None), prepend=True)
        second.register_full_backward_pre_hook(lambda module, grad_output: (grad_output[0] * 3,))
        for _ in range(2):
            second(first(L.randn(4, 3)), L.ones(4, 2)).square().sum().backward()
            handle.remove()
        yield from (*calls, first.weight.grad, second.weight.grad)

    assert_same_results(program)


def test_backward_hook_keeps_an_inplace_write():
    layer, leaf, gradients = nn.ReLU(inplace=True), ag.tensor([-1.0, 2.0], requires_grad=True), []
    layer.register_full_backward_hook(lambda module, grad_input, _: gradients.append(grad_input[0].tolist()))
    x = leaf * 1
    layer(x).sum().backward()
    assert (x.tolist(), gradients, leaf.grad.tolist()) == ([0, 2], [[0, 1]], [0, 1])


def test_forward_hook_options_match_pytorch():
    def program(L, N):
        layer = N.CosineSimilarity()
        layer.register_forward_pre_hook(lambda m, args, kwargs: (args, {"x2": kwargs["x2"] + 1}), with_kwargs=True)
        layer.register_forward_hook(lambda m, args, kwargs, output: output + kwargs["x2"].sum(), with_kwargs=True)
        layer.register_forward_hook(lambda m, args, output: output * 2, prepend=True)
        yield layer(L.randn(2, 3), x2=L.randn(2, 3))

    assert_same_results(program)


def test_containers_and_accessors_match_pytorch():
    def program(L, N):
        model = N.Sequential(N.Linear(1, 2), N.ReLU()) + N.Sequential(N.BatchNorm1d(2))
        model.insert(1, N.PReLU())
        yield type(model.pop(2)).__name__, type(model).__name__
        model += N.Sequential(model[0])
        model.set_submodule("1", N.Linear(2, 2), strict=True)
        yield [name for name, _ in model.named_parameters(remove_duplicate=False)]
        yield model.get_parameter("3.weight") is model[0].weight, model.get_buffer("2.running_var").tolist()
        yield list(model.state_dict(prefix="net.")), model.state_dict(keep_vars=True)["0.bias"] is model[0].bias
        parameters = N.ParameterDict({"b": L.ones(1), "a": N.Parameter(L.zeros(1))})
        parameters["c"], parameters.total = L.ones(2), N.Buffer(L.ones(3))
        parameters.scratch = N.Buffer(L.ones(1), persistent=False)
        yield parameters.pop("b").requires_grad, "b" in parameters, parameters.get("b"), len(list(parameters.buffers()))
        yield from yield_state(parameters)
        model.load_state_dict(copy.deepcopy(model).double().state_dict(), assign=True)
        yield model[0].weight.dtype == L.float64, model.half()[0].weight.dtype == L.float16

    assert_same_results(program)


def test_embedding_options_match_pytorch():
    def program(L, N):
        index, offsets = L.tensor([3, 0, 2, 2, 4, 1, 0]), L.tensor([0, 2, 2, 4, 7])
        table = N.Embedding(6, 3, max_norm=1.0)
        yield from (table(index), table.weight)
        yield N.Embedding.from_pretrained(table.weight.detach(), padding_idx=0).weight.requires_grad
        for mode in "sum", "mean", "max":
            bags = N.EmbeddingBag(5, 3, mode=mode, include_last_offset=True, padding_idx=2)
            (output := bags(index, offsets)).sin().sum().backward()
            yield from (output, bags.weight.grad)
        bags, factors = N.EmbeddingBag(5, 3, 1.0, mode="sum", padding_idx=0), L.randn(7, requires_grad=True)
        (output := bags(index, offsets[:-1], factors)).sin().sum().backward()
        yield from (output, bags.weight, bags.weight.grad, factors.grad)

    assert_same_results(program)


def test_initializers_and_total_norm_match_pytorch():
    def program(L, N):
        yield N.init.dirac_(L.ones(6, 2, 3, 2), groups=2)
        yield N.init.sparse_(L.empty(5, 3), 0.3)
        yield N.utils.get_total_norm([L.randn(3), L.randn(2, 2)], 3)

    assert_same_results(program)


def test_random_layers_have_the_expected_distribution():
    ag.manual_seed(0)
    output = nn.AlphaDropout(0.3)(ag.randn(50_000))
    assert (output.mean().item(), output.std().item()) == pytest.approx((0, 1), abs=0.02)
    slopes = -nn.RReLU(0.2, 0.4)(-ag.ones(5000))
    assert (slopes.min().item(), slopes.mean().item(), slopes.max().item()) == pytest.approx((0.2, 0.3, 0.4), abs=0.005)
    for layer, shape in (nn.Dropout1d(), (40, 5)), (nn.Dropout3d(), (1, 40, 2, 2, 2)):
        channels = layer(ag.ones(shape)).reshape(40, -1)
        assert channels.amin(1).equal(channels.amax(1))
        assert set(channels[:, 0].tolist()) == {0, 2}
    logits = ag.tensor([0.1, 0.2, 0.7]).log().repeat(20_000, 1).requires_grad_()
    samples = nn.functional.gumbel_softmax(logits, hard=True)
    assert samples.requires_grad
    assert samples.mean(0).tolist() == pytest.approx([0.1, 0.2, 0.7], abs=0.01)


@pytest.mark.parametrize(
    ("line", "message"),
    [
        ("nn.utils.rnn.pack_padded_sequence(x, [1, 2, 2])", "enforce_sorted=False"),
        ("nn.utils.rnn.pack_padded_sequence(x, [3, 2, 0])", "from 1 to the 2 steps"),
        ("nn.utils.rnn.pack_padded_sequence(x, [2, 2])", r"shapes \(2,\) and \(2, 3, 4\)"),
        ("nn.utils.weight_norm(nn.utils.weight_norm(nn.Linear(1, 1)))", "already normalized"),
        ("nn.utils.parametrize.register_parametrization(nn.Linear(2, 2), 'weight', nn.GLU())", "unsafe=True"),
        ("nn.EmbeddingBag(3, 2)(ag.arange(3), ag.tensor([1, 2]))", r"increase from 0 .* got \[1 2\]"),
        ("nn.EmbeddingBag(3, 2)(ag.arange(3), ag.tensor([0, 2, 1]))", "offsets must increase"),
        ("nn.PixelShuffle(2)(x)", "divisible by upscale_factor² = 4"),
        ("nn.InstanceNorm1d(3)(x[..., :1])", "more than one element"),
        ("nn.InstanceNorm3d(3)(x)", r"\(N, C, D, H, W\)"),
        ("nn.ConvTranspose1d(3, 1, 2, 2)(x, output_size=[11])", r"output_size=\[11\] must be at least \[8\]"),
        ("nn.HingeEmbeddingLoss()(x, x * 0)", "1 or -1"),
        ("nn.functional.interpolate(x, 2, mode='linear', antialias=True)", "antialias"),
        ("nn.functional.scaled_dot_product_attention(x.repeat(2, 1, 1)[:3], x, x, enable_gqa=True)", "must divide"),
    ],
)
def test_invalid_call_raises(line, message):
    with pytest.raises(ValueError, match=message):
        eval(line, {"nn": nn, "ag": ag, "x": ag.ones(2, 3, 4)})


def test_overlapping_unpooling_has_the_true_gradient():
    """PyTorch counts the gradient of a maximum once for each window that shares it."""
    x = ag.tensor([[1.0, 5.0, 2.0]], requires_grad=True)
    output = nn.MaxUnpool1d(2, 1)(*nn.MaxPool1d(2, 1, return_indices=True)(x))
    output.sum().backward()
    assert (output.tolist(), x.grad.tolist()) == ([[0, 5, 0]], [[0, 1, 0]])


@pytest.mark.parametrize("reduction", ["mean", "none"])
def test_ctc_loss_matches_pytorch(reduction):
    def program(L, N):
        logits = (L.randn(12, 5, 4) * 3).requires_grad_()
        targets = L.tensor([[0, 0, 2, 3], [2, 3, 2, 9], [3, 3, 3, 3], [9, 9, 9, 9], [0, 2, 2, 0]])
        loss = N.CTCLoss(1, reduction, zero_infinity=True)  # sample 2 needs 7 steps, and has 6
        losses = loss(logits.log_softmax(2), targets, L.tensor([12, 5, 6, 4, 5]), L.tensor([4, 3, 4, 0, 4]))
        losses.square().sum().backward()
        yield from (losses, logits.grad, loss(logits[:, 0].log_softmax(1), targets[0], L.tensor(9), L.tensor(4)))

    assert_same_results(program)
