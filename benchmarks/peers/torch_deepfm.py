"""DeepFM in PyTorch, tuned: one fused table, sparse Adam, and bfloat16 where it is faster.

    python torch_deepfm.py WORKLOAD_JSON

It reads ready-made ids from encoded.npz, tries two sparse optimizers, and prints the better rate.
"""

import json
import sys
import time
from itertools import pairwise

import numpy as np
import torch

BATCH, STEPS, WARM_UP = 2048, 50, 10


class Dense(torch.nn.Module):
    def __init__(self, dim: int, units: list[int], bfloat16: bool) -> None:
        super().__init__()
        sizes = pairwise([26 * dim + 13, *units])
        layers = [part for size in sizes for part in (torch.nn.Linear(*size), torch.nn.ReLU(True))]
        self.deep = torch.nn.Sequential(*layers, torch.nn.Linear(units[-1], 1))
        self.linear = torch.nn.Linear(13, 1)
        self.bfloat16 = bfloat16

    def forward(self, rows: torch.Tensor, numbers: torch.Tensor) -> torch.Tensor:
        vectors, weights = rows.split([rows.shape[2] - 1, 1], dim=2)
        pairs = (vectors.sum(1).square().sum(1) - vectors.square().sum((1, 2))) / 2
        with torch.autocast("cpu", torch.bfloat16, enabled=self.bfloat16):
            deep = self.deep(torch.cat([vectors.flatten(1), numbers], dim=1))
        return weights.sum((1, 2)) + pairs + (deep.float() + self.linear(numbers))[:, 0]


def rate(workload: dict, by_hand: bool) -> float:
    with np.load("encoded.npz") as data:
        ids, numbers, labels = (
            torch.from_numpy(data[name]) for name in ("ids", "numbers", "labels")
        )
        size, width = int(data["size"]), workload["dim"] + 1
    dense = Dense(workload["dim"], workload["units"], workload["bfloat16"])
    optimizers = [torch.optim.Adam(dense.parameters(), fused=True)]
    # By hand, a row holds its two moments beside its weights.
    table = torch.zeros(size, width * (3 if by_hand else 1))
    table[:, :width].uniform_(-0.01, 0.01)
    if not by_hand:
        optimizers.append(torch.optim.SparseAdam([table.requires_grad_()]))
    for step, batch in enumerate(torch.randint(len(ids), (STEPS, BATCH))):
        if step == WARM_UP:
            started = time.time()
        if by_hand:
            distinct, places = torch.unique(ids[batch], sorted=False, return_inverse=True)
            weights, mean, square = (held := table.index_select(0, distinct)).split(width, dim=1)
            rows = torch.nn.functional.embedding(places, weights.contiguous()).requires_grad_()
        else:
            rows = torch.nn.functional.embedding(ids[batch], table, sparse=True)
        torch.nn.functional.binary_cross_entropy_with_logits(
            dense(rows, numbers[batch]), labels[batch]
        ).backward()
        for optimizer in optimizers:
            optimizer.step()
            optimizer.zero_grad()
        if by_hand:
            gradient = torch.zeros(len(distinct), width).index_add_(
                0, places.flatten(), rows.grad.flatten(0, 1)
            )
            mean.lerp_(gradient, 0.1), square.lerp_(gradient.square(), 0.001)
            correction = (1 - 0.999 ** (step + 1)) ** 0.5 / (1 - 0.9 ** (step + 1))
            weights.addcdiv_(mean, square.sqrt().add_(1e-7), value=-0.001 * correction)
            table.index_copy_(0, distinct, held)
    return (STEPS - WARM_UP) * BATCH / (time.time() - started)


if __name__ == "__main__":
    rates = [rate(json.loads(sys.argv[1]), by_hand) for by_hand in (False, True)]
    print(json.dumps({"rows_per_second": max(rates), "each": rates}))
