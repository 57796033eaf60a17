"""The training device, and synchronization between the processes that `torchrun` starts."""

import atexit
import importlib
import os
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager

import torch
import torch.distributed as dist
from torch import Tensor

from edgeser_training.features.device import get_device


def get_rank() -> int:
    """Return this process's index. Only rank 0 writes checkpoints and exported models."""
    return int(os.environ.get("RANK", "0"))


def get_world_size() -> int:
    return int(os.environ.get("WORLD_SIZE", "1"))


def init_process_group() -> None:
    """Connect to the other processes, if there are any."""
    if get_world_size() > 1 and not dist.is_initialized():
        # Imported later, by the first optimizer, this would keep a reference to the process group,
        # whose threads could then abort the process at exit.
        importlib.import_module("torch._dynamo")
        is_cuda = get_device().type == "cuda"
        if is_cuda:
            torch.cuda.set_device(get_device())
        dist.init_process_group("nccl" if is_cuda else "gloo")
        atexit.register(dist.destroy_process_group)


def is_true_everywhere(value: bool) -> bool:
    """Return whether `value` is true in all processes, so that they all take the same branch."""
    init_process_group()
    if not dist.is_initialized():
        return value
    minimum = torch.tensor(int(value), device=get_device())
    dist.all_reduce(minimum, dist.ReduceOp.MIN)
    return bool(minimum)


def broadcast_tensors(tensors: Iterable[Tensor]) -> None:
    """Overwrite `tensors` with their values in rank 0."""
    if dist.is_initialized():
        for tensor in tensors:
            buffer = tensor.detach().to(get_device()).contiguous()
            dist.broadcast(buffer, 0)
            tensor.detach().copy_(buffer)


def broadcast_bytes(data: bytes) -> bytes:
    """Return the `data` of rank 0, so that machines need no shared file system."""
    if not dist.is_initialized():
        return data
    size = torch.tensor(len(data))
    broadcast_tensors([size])
    buffer = bytearray(data if get_rank() == 0 else int(size))
    if buffer:
        broadcast_tensors([torch.frombuffer(buffer, dtype=torch.uint8)])
    return bytes(buffer)


def average_gradients(parameters: Sequence[Tensor]) -> None:
    if not dist.is_initialized():
        return
    gradients = [torch.zeros_like(p) if p.grad is None else p.grad for p in parameters]
    flat = torch.cat([gradient.flatten() for gradient in gradients]).to(get_device())
    dist.all_reduce(flat)
    averages = torch.split(flat / get_world_size(), [p.numel() for p in parameters])
    for parameter, average in zip(parameters, averages, strict=True):
        parameter.grad = torch.empty_like(parameter).copy_(average.view_as(parameter))


@contextmanager
def fork_seeded_rng(seed: int, index: int) -> Iterator[None]:
    """Seed torch by `seed`, this process's rank and `index`, and restore its state afterwards."""
    with torch.random.fork_rng():
        torch.manual_seed(hash((seed, get_rank(), index)))
        yield
