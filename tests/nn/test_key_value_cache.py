import pickle

import pytest

import autograd_core as ag
import nn

MODEL = nn.GPT(11, context=12, width=16, layers=2, heads=2).double().eval()


@pytest.mark.parametrize("wrap", [lambda model: model, ag.compile])
@ag.no_grad()
def test_logits_match_those_of_the_whole_sequence(wrap):
    model, tokens, cache = wrap(MODEL), ag.randint(11, (3, 12)), nn.KeyValueCache(12)
    logits = ag.cat([model(part.clone(), cache) for part in tokens.split([3] + [1] * 9, 1)], 1)
    assert logits.allclose(MODEL(tokens), atol=1e-10)
    assert model is MODEL or (model.report().replayed, model.report().programs <= 2) == (10, True), model.report()
    with pytest.raises(ValueError, match="capacity=12, but holds 12 tokens and is given 1"):
        model(tokens[:, :1], cache)


def test_generation_matches_recomputation_beyond_the_context():
    class Uncached(nn.GPT):
        def forward(self, tokens):
            return super().forward(tokens)

    reference, samples = Uncached(11, 12, 16, 2, 2).double().eval(), []
    reference.load_state_dict(MODEL.state_dict())
    for model in (MODEL, reference):
        ag.manual_seed(1)
        samples.append(model.generate([[1, 2], [3, 4]], 15, temperature=0.05).tolist())
    assert samples[0] == samples[1]


def test_cache_rejects_another_batch():
    MODEL([[1], [2]], cache := nn.KeyValueCache(4))
    with pytest.raises(ag.ShapeError, match="batch of size 2, but is given one of size 1"):
        MODEL([[1]], cache)


def test_long_generation_is_compiled_and_follows_the_weights(monkeypatch):
    model = nn.GPT(11, context=40, width=16, layers=1, heads=2).double().eval()
    for scale in 1, -3:
        model.blocks[0].linear1.weight.data *= scale
        ag.manual_seed(1)
        actual = model.generate([[1, 2]], 40, temperature=0.05)
        with monkeypatch.context() as patch:
            patch.setattr(nn.models, "MIN_COMPILED_TOKENS", 99)
            ag.manual_seed(1)
            assert actual.equal(model.generate([[1, 2]], 40, temperature=0.05))
    report = model._compiled_decode.report()
    assert (report.replayed, report.eager, report.programs <= 2) == (76, {}, True)
    assert pickle.loads(pickle.dumps(model)).generate([[1]], 3, 0).equal(model.generate([[1]], 3, 0))
