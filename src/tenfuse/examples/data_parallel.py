"""Trains a compiled network under `DistributedDataParallel`, on two gloo ranks of this machine.

Run it with `python -m tenfuse.examples.data_parallel`. It needs PyTorch.
"""

import os
import tempfile
from pathlib import Path
from typing import Any

import torch
from torch import distributed, nn

import tenfuse

RANKS, STEPS = 2, 20


def problem() -> tuple[nn.Module, torch.Tensor, torch.Tensor]:
    """A network, and the samples and targets that it is to fit: the same in every process."""
    generator = torch.Generator().manual_seed(0)
    network = nn.Sequential(nn.Linear(16, 32), nn.Tanh(), nn.Linear(32, 1))
    for parameter in network.parameters():
        nn.init.normal_(parameter, std=0.2, generator=generator)
    samples = torch.randn(128, 16, generator=generator)
    return network, samples, samples[:, :2].prod(dim=1, keepdim=True)


def train(model: Any, parameters: Any, samples: torch.Tensor, targets: torch.Tensor) -> None:
    optimiser = torch.optim.SGD(parameters, lr=0.1)
    for _ in range(STEPS):
        optimiser.zero_grad()
        ((model(samples) - targets) ** 2).mean().backward()
        optimiser.step()


def _run_rank(rank: int, folder: Path) -> None:
    os.environ["GLOO_SOCKET_IFNAME"] = "lo"
    torch.set_num_threads(1)
    tenfuse.set_num_threads(1)  # Under torchrun, OMP_NUM_THREADS does this for both.
    meeting = (folder / "meeting").as_uri()
    distributed.init_process_group("gloo", init_method=meeting, rank=rank, world_size=RANKS)
    network, samples, targets = problem()
    shared = nn.parallel.DistributedDataParallel(network)
    model = torch.compile(shared, backend="tenfuse", options={"strict": True})
    train(model, network.parameters(), samples[rank::RANKS], targets[rank::RANKS])
    torch.save(network.state_dict(), folder / f"{rank}.pt")
    distributed.destroy_process_group()


def weights_of_ranks() -> list[dict[str, torch.Tensor]]:
    """Each rank's weights, after it has trained on its share of the samples."""
    with tempfile.TemporaryDirectory() as folder:
        torch.multiprocessing.spawn(_run_rank, (Path(folder),), RANKS)  # type: ignore[attr-defined,no-untyped-call]
        return [torch.load(Path(folder) / f"{rank}.pt") for rank in range(RANKS)]


def weights_of_one_process() -> dict[str, torch.Tensor]:
    network, samples, targets = problem()
    train(network, network.parameters(), samples, targets)
    return network.state_dict()


def main() -> None:
    expected = weights_of_one_process()
    for rank, weights in enumerate(weights_of_ranks()):
        difference = max((weights[name] - expected[name]).abs().max() for name in expected)
        print(f"rank {rank} differs from eager training in one process by {difference:.1e}")


if __name__ == "__main__":
    main()
