"""Prints the seconds of the quickest of 40 rounds of PyTorch training steps."""

import importlib
import time

torch = importlib.import_module("torch")
layers = [torch.nn.Linear(256, 256), torch.nn.ReLU(), torch.nn.Linear(256, 10)]
model = torch.nn.Sequential(*layers).cuda()
optimiser = torch.optim.SGD(model.parameters(), lr=0.1)
batch = torch.ones(64, 256, device="cuda")


def one_round() -> float:
    start = time.perf_counter()
    for _ in range(50):
        optimiser.zero_grad()
        model(batch).square().sum().backward()
        optimiser.step()
    torch.cuda.synchronize()
    return time.perf_counter() - start


print(min(one_round() for _ in range(40)))
