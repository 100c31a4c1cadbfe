"""The DataLoader and its samplers, compared with PyTorch's under the same seed."""

import copy
import random
from collections import OrderedDict, defaultdict

import numpy as np
import pytest
import torch
from PIL import Image

import autograd_core as ag
import nn

pytestmark = pytest.mark.filterwarnings("ignore:This DataLoader will create", "ignore:.*multi-threaded.*fork")
SAMPLES = list(range(100, 111))


def make_data_loader(data, *arguments, **options):
    """PyTorch's default start method cannot send a local class to a worker."""
    context = "fork" if options.get("num_workers") else None
    return data.DataLoader(*arguments, multiprocessing_context=context, **options)


class EagerBatchSampler:
    def __init__(self, library):
        self.library = library

    def __iter__(self):
        return iter(self.library.randperm(10).reshape(5, 2).tolist())


def make_generator(library):
    return library.Generator().manual_seed(5)


OPTIONS = {
    "sequential": lambda L, data: {"batch_size": 4},
    "shuffle": lambda L, data: {"batch_size": 4, "shuffle": True, "drop_last": True},
    "generator": lambda L, data: {"batch_size": 4, "shuffle": True, "generator": make_generator(L)},
    "unbatched": lambda L, data: {"batch_size": None, "shuffle": True},
    "oversampled": lambda L, data: {"sampler": data.RandomSampler(SAMPLES, False, 25, make_generator(L))},
    "replacement": lambda L, data: {"sampler": data.RandomSampler(SAMPLES, True, 40, make_generator(L))},
    "subset": lambda L, data: {"sampler": data.SubsetRandomSampler(np.array([7, 1, 3, 4])), "batch_size": 3},
    "weighted": lambda L, data: {"sampler": data.WeightedRandomSampler(np.arange(11), 9), "batch_size": 3},
    "weighted_unique": lambda L, data: {"sampler": data.WeightedRandomSampler(np.arange(11), 9, False)},
    "distributed": lambda L, data: {"sampler": data.DistributedSampler(SAMPLES, 3, 2, seed=4)},
    "distributed_drop": lambda L, data: {"sampler": data.DistributedSampler(SAMPLES, 3, 1, False, drop_last=True)},
    "batch_sampler": lambda L, data: {"batch_sampler": EagerBatchSampler(L)},
}


def assert_same_epochs(make_loader):
    """Compare two epochs, an abandoned one between them, and the global generator's next value."""
    results = []
    for library, data in (ag, nn.data), (torch, torch.utils.data):
        library.manual_seed(3)
        loader = make_loader(library, data)
        batches = [*iter(loader), next(iter(loader)), *iter(loader)]
        results.append(([np.asarray(batch).tolist() for batch in batches], library.rand(1).item()))
    assert results[0] == results[1]


@pytest.mark.parametrize(
    ("name", "num_workers"), [*((name, 0) for name in OPTIONS), ("generator", 2), ("batch_sampler", 2)]
)
def test_order_matches_pytorch(name, num_workers):
    assert_same_epochs(
        lambda L, data: make_data_loader(data, SAMPLES, num_workers=num_workers, **OPTIONS[name](L, data))
    )


@pytest.mark.parametrize("persistent_workers", [False, True])
def test_worker_seeds_match_pytorch(persistent_workers):
    def make_loader(library, data):
        class RandomDataset(data.Dataset[list]):
            def __len__(self):
                return 7

            def __getitem__(self, index):
                info = data.get_worker_info()
                draws = [library.rand(1).item(), random.random(), np.random.rand()]
                return np.array([index, info.id, info.num_workers, info.seed % 1000, *draws])

        return make_data_loader(data, RandomDataset(), 2, True, num_workers=2, persistent_workers=persistent_workers)

    if not persistent_workers:
        assert_same_epochs(make_loader)
        return
    epochs = []  # how much of an abandoned epoch PyTorch's persistent workers load depends on timing
    for library, data in (ag, nn.data), (torch, torch.utils.data):
        library.manual_seed(3)
        loader = make_loader(library, data)
        epochs.append([batch.tolist() for _ in range(2) for batch in loader])
    assert epochs[0] == epochs[1]


@pytest.mark.parametrize(
    "options",
    [
        {"batch_size": 2},
        {"batch_size": None},
        {"batch_size": 2, "num_workers": 3},
        {"batch_size": 2, "num_workers": 2, "drop_last": True, "persistent_workers": True},
    ],
)
def test_iterable_dataset_matches_pytorch(options):
    def make_loader(library, data):
        class UnevenShards(data.IterableDataset):
            def __iter__(self):
                worker_id = getattr(data.get_worker_info(), "id", 0)
                yield from range(100 * worker_id, 100 * worker_id + [5, 12, 1][worker_id])

        return make_data_loader(data, UnevenShards() + UnevenShards(), **options)

    assert_same_epochs(make_loader)


def test_combined_datasets_index_their_parts():
    dataset = nn.data.TensorDataset(ag.arange(3)) + nn.data.ConcatDataset([[], [(ag.tensor(7),)]])
    assert [int(x) for (x,) in dataset] == [0, 1, 2, 7]
    assert (int(dataset[-1][0]), dataset.cumulative_sizes) == (7, [3, 4])
    assert list(nn.data.StackDataset("ab", [1, 2])) == [("a", 1), ("b", 2)]
    assert next(iter(nn.DataLoader(nn.data.Subset({"a": 1, "b": 2}, ["b"])))).tolist() == [2]


def test_custom_indexing_is_not_bypassed():
    class Doubled(nn.data.TensorDataset):
        def __getitem__(self, index):
            return 2 * self.tensors[0][index].item()

    class Batched(nn.data.TensorDataset):
        def __getitems__(self, indices):
            return [len(indices)] * len(indices)

    assert next(iter(nn.DataLoader(nn.data.Subset(Doubled(ag.arange(4)), [3, 1]), 2))).tolist() == [6, 2]
    assert next(iter(nn.DataLoader(Batched(ag.arange(4)), 3))).tolist() == [3, 3, 3]


def test_collation_keeps_mapping_type_and_sample():
    for sample in OrderedDict(x=1), defaultdict(list, x=1):
        batch = nn.data.default_collate([sample, sample])
        assert (type(batch), batch["x"].tolist(), sample["x"]) == (type(sample), [1, 1], 1)


def test_loader_with_persistent_workers_can_be_copied():
    loader = nn.DataLoader(SAMPLES, 11, num_workers=1, persistent_workers=True)
    assert next(iter(loader)).tolist() == next(iter(copy.deepcopy(loader))).tolist() == SAMPLES


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: nn.DataLoader(SAMPLES, shuffle=True, sampler=[0]), "shuffle cannot be set together with sampler"),
        (lambda: nn.DataLoader(SAMPLES, 2, batch_sampler=[[0]]), "batch_size cannot be set"),
        (lambda: nn.DataLoader(nn.data.IterableDataset(), shuffle=True), "shuffle.*IterableDataset"),
        (lambda: nn.DataLoader(SAMPLES, None, drop_last=True), "drop_last.*batch_size=None"),
        (lambda: nn.DataLoader(SAMPLES, prefetch_factor=0), "prefetch_factor.*got 0"),
        (lambda: nn.DataLoader(SAMPLES, multiprocessing_context="thread"), "got 'thread'"),
        (lambda: setattr(nn.DataLoader(SAMPLES), "batch_size", 2), "batch_size cannot be changed"),
        (lambda: nn.data.DistributedSampler(SAMPLES, 2, 2), "rank.*got 2"),
        (lambda: nn.data.StackDataset([1], [1, 2]), r"equal lengths, got \[1, 2\]"),
        (lambda: list(nn.DataLoader([ag.ones(2), ag.ones(3)], 2)), r"\[\(2,\), \(3,\)\]; resize"),
        (lambda: list(nn.DataLoader([Image.new("L", (2, 2))])), "Image; add ToTensor"),
    ],
)
def test_invalid_arguments_raise(call, message):
    with pytest.raises((ValueError, TypeError), match=message):
        call()


@pytest.mark.parametrize("options", [{}, {"shuffle": True}, {"shuffle": True, "drop_last": True}])
@pytest.mark.parametrize("width", [1, 30_000])
def test_tensor_dataset_batches_equal_those_of_its_samples(options, width):
    dataset = nn.data.TensorDataset(ag.randn(width, 7).T, ag.arange(7))
    results = []
    for source in dataset, list(dataset):
        ag.manual_seed(0)
        batches = [(x.tolist(), y.tolist(), ag.rand(1).item()) for x, y in nn.DataLoader(source, 3, **options)]
        results.append(batches)
    assert results[0] == results[1]
    expected = dataset.tensors[0].sum().item()
    next(iter(nn.DataLoader(dataset, 3, **options)))[0].zero_()
    assert dataset.tensors[0].sum().item() == expected
