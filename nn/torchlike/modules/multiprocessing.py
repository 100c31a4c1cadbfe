"""What `torch.multiprocessing` adds to `multiprocessing`. Tensors are copied between processes, never shared."""

import multiprocessing
from collections.abc import Callable
from multiprocessing.connection import wait
from typing import Any

from nn.parallel import rank, world_size
from nn.torchlike.modules.backends import ignore_hint as set_sharing_strategy

__all__ = ["set_sharing_strategy", "spawn"]


def spawn(
    fn: Callable[..., Any], args: tuple[Any, ...] = (), nprocs: int = 1, join: bool = True, daemon: bool = False
) -> None:
    """Call `fn(index, *args)` in each of `nprocs` processes. Under `mpiexec`, those processes are the ranks."""
    if not join:
        raise NotImplementedError("spawn: autograd-core does not implement join=False")
    if world_size() > 1:
        if nprocs != world_size():
            raise ValueError(f"spawn got {nprocs=}, but mpiexec started {world_size()} ranks")
        fn(rank(), *args)
        return
    context, running = multiprocessing.get_context("spawn"), {}
    try:
        for index in range(nprocs):
            process = context.Process(target=fn, args=(index, *args), name=str(index), daemon=daemon)
            process.start()
            running[process.sentinel] = process
        while running:
            process = running.pop(wait(list(running))[0])  # type: ignore[arg-type]
            process.join()
            if process.exitcode:
                raise RuntimeError(f"spawn: process {process.name} exited with code {process.exitcode}")
    finally:
        for process in running.values():
            process.terminate()
            process.join()
