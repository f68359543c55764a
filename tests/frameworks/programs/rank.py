"""One of torchrun's ranks. All hold their memory at once."""

import os

import torch
import torch.distributed as dist
from script import say, take_all

dist.init_process_group("gloo")
on_gpu = torch.ones(1, device="cuda").is_cuda
dist.barrier()
blocks, total = take_all(
    lambda size: torch.empty(size, dtype=torch.uint8, device="cuda"), torch.OutOfMemoryError, [64]
)
together = torch.tensor(total)
dist.all_reduce(together)
say(**{f"rank{dist.get_rank()}": os.getpid()}, together=int(together), on_gpu=on_gpu)
dist.destroy_process_group()
