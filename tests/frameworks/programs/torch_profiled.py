"""Jobs that finish, for `gpucap profile`."""

import torch
from script import MiB, run_steps, say
from torch import nn

say(on_gpu=torch.ones(1, device="cuda").is_cuda)
WIDTH = 1024


def train(batch_sizes):
    model = nn.Sequential(*(nn.Linear(WIDTH, WIDTH, device="cuda") for _ in range(6)))
    optimizer = torch.optim.Adam(model.parameters())
    for size in batch_sizes:
        model(torch.empty(size * 256, WIDTH, device="cuda")).sum().backward()
        optimizer.step()
        optimizer.zero_grad()


def fixed_shapes():
    train([200] * 8)


def batches_of(size):
    train([size] * 4)


def mixed_precision(size):
    """The weights' copies and gradients are large beside the activations."""
    model = nn.Sequential(*(nn.Linear(4096, 4096) for _ in range(6))).cuda()
    optimizer = torch.optim.SGD(model.parameters(), momentum=0.9)
    for _ in range(3):
        for _ in range(2):
            with torch.autocast("cuda", torch.bfloat16):
                loss = model(torch.empty(size * 100, 4096, device="cuda")).sum()
            loss.backward()
        optimizer.step()
        optimizer.zero_grad()


def inference(size):
    model = nn.Sequential(*(nn.Linear(4096, 4096, device="cuda") for _ in range(6)))
    with torch.no_grad():
        for _ in range(3):
            model(torch.empty(size * 100, 4096, device="cuda"))


def train_by(loss_of, inputs, *layers):
    model = nn.Sequential(*layers).cuda()
    for _ in range(3):
        loss_of(model(inputs())).backward()


def contrastive(size):
    def loss_of(z):
        return nn.functional.cross_entropy(z @ z.T, torch.arange(len(z), device="cuda"))

    train_by(loss_of, lambda: torch.empty(size * 100, 4096, device="cuda"), nn.Linear(4096, 128))


class MeanDistance(nn.Module):
    def forward(self, z):
        return (z[:, None] - z[None]).square().sum(2).mean()


def pairwise_distances(size):
    train_by(
        MeanDistance(), lambda: torch.empty(size * 20, 4096, device="cuda"), nn.Linear(4096, 64)
    )


def two_passages_for_each_query(size):
    def loss_of(z):
        queries, passages = z[: len(z) // 3].clone(), z[len(z) // 3 :].clone()
        return (queries @ passages.T).log_softmax(1).sum()

    train_by(loss_of, lambda: torch.empty(size * 150, 4096, device="cuda"), nn.Linear(4096, 128))


def all_triplets(size):
    def loss_of(z):
        distances = -z @ z.T
        return (distances[:, :, None] - distances[:, None]).relu().mean()

    train_by(loss_of, lambda: torch.empty(size * 10, 4096, device="cuda"), nn.Linear(4096, 64))


def as_wide_as_the_batch(size):
    layers = (nn.Linear(1200, 1200) for _ in range(20))
    train_by(
        torch.sum,
        lambda: torch.empty(size * 100, 1200, device="cuda"),
        *layers,
        nn.Linear(1200, 10),
    )


def as_long_as_the_batch(size):
    def inputs():
        return torch.zeros(size * 10, 120, dtype=torch.long, device="cuda")

    layers = (nn.LayerNorm(512) for _ in range(8))
    train_by(lambda y: y.log_softmax(2).mean(1).sum(), inputs, nn.Embedding(1000, 512), *layers)


class WithPositions(nn.Module):
    def __init__(self):
        super().__init__()
        self.words, self.positions = nn.Embedding(1000, 512), nn.Embedding(1000, 512)

    def forward(self, tokens):
        x = self.positions(torch.arange(tokens.shape[1], device="cuda")) + self.words(tokens)
        return ((x @ x.mT).softmax(2) @ x).mean(1)


def staged_tokens(size):
    """The table of positions and the pooled output are matrices of different rows."""
    tokens = torch.zeros(size * 5, 200, dtype=torch.long, device="cuda")
    train_by(torch.sum, lambda: tokens, WithPositions(), nn.Linear(512, 10))


def growing_lengths():
    train(range(60, 200, 10))


def reuse_a_segment():
    """The cache serves the second tensor, so the driver never sees its line."""
    torch.empty(1000 * MiB, dtype=torch.uint8, device="cuda")
    first = torch.empty(900 * MiB, dtype=torch.uint8, device="cuda")
    second = torch.empty(200 * MiB, dtype=torch.uint8, device="cuda")
    return first, second


def leak():
    return [torch.empty(10 * MiB, dtype=torch.uint8, device="cuda") for _ in range(100)]


run_steps(globals())
