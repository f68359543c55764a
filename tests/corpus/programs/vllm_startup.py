"""Not vLLM, but its sums: it needs a share of the total to be free, and fills that with its cache.

JAX is imported and never used, as transformers does to a program where it is installed.
"""

import argparse

import jax  # noqa: F401
import torch
from torch_memory import show_memory

parser = argparse.ArgumentParser()
parser.add_argument("--gpu-memory-utilization", type=float, default=0.92)
share = parser.parse_known_args()[0].gpu_memory_utilization

free, total = torch.cuda.mem_get_info()
assert free >= share * total, f"only {free / total:.2f} is free"
weights = torch.ones(1024, 1024, device="cuda")
weights @ weights
used = total - torch.cuda.mem_get_info()[0]
cache = torch.empty(int(share * total) - used, dtype=torch.uint8, device="cuda")
show_memory()
