"""Data-parallel training in several processes, started by `mpiexec`. See docs/parallel.md."""

from nn.parallel.communicator import rank, world_size
from nn.parallel.data_parallel import DataParallel, average, save

__all__ = ["DataParallel", "average", "rank", "save", "world_size"]
