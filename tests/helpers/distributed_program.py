"""A PyTorch program for two ranks. It checks `torch.distributed` against known values, and DDP against one process."""

import copy
import os

import torch
import torch.distributed as dist
import torch.multiprocessing as mp
from torch import nn
from torch.nn.parallel import DistributedDataParallel
from torch.testing import assert_close


def check_collectives(rank):
    expected_by_op = {"SUM": 5, "AVG": 2.5, "PRODUCT": 6, "MIN": 2, "MAX": 3}
    for name, expected in expected_by_op.items():
        dist.all_reduce(x := torch.tensor(rank + 2.0), getattr(dist.ReduceOp, name), async_op=True).wait()
        assert x.item() == expected, name
    dist.reduce(x := torch.tensor([rank + 2]), dst=1)
    assert x.tolist() == [[2], [5]][rank]
    dist.broadcast(x := torch.full((2, 3), rank).T, src=1)
    assert x.eq(1).all()
    dist.all_gather(parts := [torch.zeros(1), torch.zeros(1)], torch.tensor([rank + 7.0]))
    assert torch.cat(parts).tolist() == [7, 8]
    dist.all_gather_into_tensor(x := torch.zeros(4), torch.full((2,), rank + 7.0))
    assert x.tolist() == [7, 7, 8, 8]
    dist.gather(torch.tensor([rank + 4.0]), None if rank else parts)
    dist.scatter(x := torch.zeros(1), None if rank else parts[::-1])
    assert x.item() == [5, 4][rank]
    dist.all_gather_object(objects := [None, None], {"rank": rank})
    assert objects == [{"rank": 0}, {"rank": 1}]
    dist.broadcast_object_list(objects := [rank], src=1)
    assert objects == [1]
    dist.barrier()


def check_training(rank):
    torch.manual_seed(rank)
    model = nn.Sequential(nn.Linear(3, 4), nn.Tanh(), nn.Linear(4, 1))
    model.register_buffer("offset", torch.tensor(float(rank)))
    parallel_model = DistributedDataParallel(model)
    reference = copy.deepcopy(model)
    optimizers = [torch.optim.SGD(m.parameters(), 0.1, momentum=0.9) for m in (parallel_model, reference)]
    torch.manual_seed(7)
    for x in torch.randn(3, 2, 2, 5, 3):  # steps, ranks, micro-batches, samples, features
        model.offset += rank
        with parallel_model.no_sync():
            (parallel_model(x[rank, 0]).square().mean() / 2).backward()
        (parallel_model(x[rank, 1]).square().mean() / 2).backward()
        reference(x).square().mean().backward()
        for optimizer in optimizers:
            optimizer.step()
            optimizer.zero_grad()
    assert_close(parallel_model.module.state_dict(), reference.state_dict())


def run_rank(rank, world_size):
    dist.init_process_group("gloo", rank=rank, world_size=world_size)
    assert (dist.get_rank(), dist.get_world_size()) == (rank, world_size)
    check_collectives(rank)
    check_training(rank)
    dist.destroy_process_group()
    print(f"rank {rank} of {os.environ['WORLD_SIZE']} passed", flush=True)


if __name__ == "__main__":
    mp.spawn(run_rank, (2,), nprocs=2)
