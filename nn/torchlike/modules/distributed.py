"""`torch.distributed`, on MPI. There is one process group, which consists of the ranks that `mpiexec` started."""

from enum import Enum
from functools import partial
from types import SimpleNamespace
from typing import Any

import autograd_core as ag
from autograd_core import Tensor
from nn.parallel import communicator
from nn.parallel.communicator import rank, world_size

__all__ = [
    "ReduceOp", "all_gather", "all_gather_into_tensor", "all_gather_object", "all_reduce", "barrier", "broadcast",
    "broadcast_object_list", "destroy_process_group", "gather", "get_backend", "get_default_backend_for_device",
    "get_rank", "get_world_size", "group", "init_process_group", "is_available", "is_gloo_available",
    "is_initialized", "is_mpi_available", "is_nccl_available", "reduce", "scatter",
]  # fmt: skip

ReduceOp = Enum("ReduceOp", {"SUM": "SUM", "AVG": "AVG", "PRODUCT": "PROD", "MIN": "MIN", "MAX": "MAX"})
group = SimpleNamespace(WORLD=None)
_state = SimpleNamespace(is_initialized=False)
_COMPLETED_WORK = SimpleNamespace(wait=lambda timeout=None: True, is_completed=lambda: True)


def is_available() -> bool:
    return True


is_mpi_available = is_gloo_available = is_available
is_nccl_available = ag.cuda.is_available


def init_process_group(
    backend: str | None = None,
    init_method: str | None = None,
    timeout: Any = None,
    world_size: int = -1,
    rank: int = -1,
    *,
    device_id: Any = None,
) -> None:
    """Check that `world_size` and `rank` are MPI's. Every `backend` and `init_method` uses MPI, with no `timeout`."""
    if world_size not in (-1, communicator.world_size()) or rank not in (-1, communicator.rank()):
        raise RuntimeError(
            f"init_process_group got {rank=} and {world_size=}, but this process is MPI rank {communicator.rank()} of "
            f"{communicator.world_size()}. autograd-core communicates through MPI: start the program with "
            f"`mpiexec -n {world_size if world_size > 0 else 'N'} python -m nn.torchlike script.py`"
        )
    _state.is_initialized = True


def destroy_process_group(group: None = None) -> None:
    _state.is_initialized = False


def is_initialized() -> bool:
    return _state.is_initialized


def get_backend(group: None = None) -> str:
    return "mpi"


def get_default_backend_for_device(device: Any) -> str:
    return "mpi"


def _validate_group(group: Any, **ranks: int) -> None:
    if not _state.is_initialized:
        raise ValueError("the default process group is not initialized: call init_process_group first")
    if group is not None:
        raise NotImplementedError(f"autograd-core implements only the default process group, got {group=}")
    for name, index in ranks.items():
        if index not in range(world_size()):
            raise ValueError(f"{name} must be a rank from 0 to {world_size() - 1}, got {index!r}")


def get_rank(group: None = None) -> int:
    _validate_group(group)
    return rank()


def get_world_size(group: None = None) -> int:
    _validate_group(group)
    return world_size()


def _to_array(tensor: Tensor) -> Any:
    return tensor.detach().cpu().clone().numpy()


def _write_results(tensors: list[Tensor], arrays: list[Any], async_op: bool) -> Any:
    """Copy `arrays` into `tensors`. Every collective blocks, so the handle for `async_op` is already complete."""
    if (shapes := [tensor.shape for tensor in tensors]) != (expected := [array.shape for array in arrays]):
        raise ag.ShapeError(f"the output tensors must have shapes {expected}, got {shapes}")
    for tensor, array in zip(tensors, arrays):
        tensor.detach().copy_(ag.as_tensor(array))
    return _COMPLETED_WORK if async_op else None


def barrier(group: None = None, async_op: bool = False, device_ids: Any = None) -> Any:
    _validate_group(group)
    communicator.all_gather_objects(None)
    return _write_results([], [], async_op)


def _reduce_tensor(tensor: Tensor, op: ReduceOp) -> Any:
    values = _to_array(tensor.float() if tensor.dtype == ag.float16 else tensor)  # MPI has no float16
    reduce_values = partial(communicator.all_reduce, values)
    return reduce_values("SUM") / world_size() if op is ReduceOp.AVG else reduce_values(op.value)


def all_reduce(tensor: Tensor, op: ReduceOp = ReduceOp.SUM, group: None = None, async_op: bool = False) -> Any:
    _validate_group(group)
    return _write_results([tensor], [_reduce_tensor(tensor, op)], async_op)


def reduce(tensor: Tensor, dst: int, op: ReduceOp = ReduceOp.SUM, group: None = None, async_op: bool = False) -> Any:
    _validate_group(group, dst=dst)
    result = _reduce_tensor(tensor, op)
    return _write_results([tensor], [result if rank() == dst else _to_array(tensor)], async_op)


def broadcast(tensor: Tensor, src: int, group: None = None, async_op: bool = False) -> Any:
    _validate_group(group, src=src)
    return _write_results([tensor], [communicator.broadcast_object(_to_array(tensor), src)], async_op)


def all_gather(tensor_list: list[Tensor], tensor: Tensor, group: None = None, async_op: bool = False) -> Any:
    _validate_group(group)
    return _write_results(tensor_list, communicator.all_gather_objects(_to_array(tensor)), async_op)


def all_gather_into_tensor(
    output_tensor: Tensor, input_tensor: Tensor, group: None = None, async_op: bool = False
) -> Any:
    _validate_group(group)
    gathered = ag.stack([ag.as_tensor(array) for array in communicator.all_gather_objects(_to_array(input_tensor))])
    return _write_results([output_tensor], [gathered.reshape(output_tensor.shape)], async_op)


def gather(
    tensor: Tensor, gather_list: list[Tensor] | None = None, dst: int = 0, group: None = None, async_op: bool = False
) -> Any:
    _validate_group(group, dst=dst)
    arrays = communicator.all_gather_objects(_to_array(tensor))
    return _write_results(gather_list or [], arrays if rank() == dst else [], async_op)


def scatter(
    tensor: Tensor, scatter_list: list[Tensor] | None = None, src: int = 0, group: None = None, async_op: bool = False
) -> Any:
    _validate_group(group, src=src)
    arrays = communicator.broadcast_object([_to_array(part) for part in scatter_list or []], src)
    if len(arrays) != world_size():
        raise ValueError(f"scatter_list must have one tensor for each of {world_size()} ranks, got {len(arrays)}")
    return _write_results([tensor], [arrays[rank()]], async_op)


def all_gather_object(object_list: list[Any], obj: Any, group: None = None) -> None:
    _validate_group(group)
    object_list[:] = communicator.all_gather_objects(obj)


def broadcast_object_list(object_list: list[Any], src: int = 0, group: None = None, device: Any = None) -> None:
    _validate_group(group, src=src)
    object_list[:] = communicator.broadcast_object(object_list, src)
