"""What `jbias overcost` and `jbias sweep` do, in plain PyTorch: python commands_script.py FOLDER EPOCHS SEEDS.

It trains on each .npz file of the folder, writes the curves and a checkpoint, and prints the last training accuracies.
"""

import json
import sys
from pathlib import Path

import numpy as np
import torch
from torch import nn


def train(file: Path, epochs: int, seed: int) -> float:
    torch.manual_seed(seed)
    arrays = np.load(file)
    X, y, groups = (torch.from_numpy(arrays[name]) for name in ("X", "y", "groups"))
    network = nn.Sequential(nn.Linear(64, 128), nn.ReLU(), nn.Linear(128, 128), nn.ReLU(), nn.Linear(128, 10))
    optimizer, history = torch.optim.Adam(network.parameters(), 1e-3, fused=True), []
    training = torch.nonzero(groups < 2)[:, 0]
    for _ in range(epochs):
        for rows in training[torch.randperm(len(training))].split(128):
            optimizer.zero_grad()
            nn.functional.cross_entropy(network(X[rows]), y[rows]).backward()
            optimizer.step()
        with torch.inference_mode():
            outputs = network(X)
            losses, right = nn.functional.cross_entropy(outputs, y, reduction="none"), (outputs.argmax(1) == y).float()
            history.append(torch.cat([groups.bincount(score) / groups.bincount() for score in (losses, right)]))
    np.savetxt(file.with_suffix(f".{seed}.csv"), torch.stack(history).numpy(), delimiter=",")
    torch.save((network.state_dict(), optimizer.state_dict()), file.with_suffix(f".{seed}.pt"))
    return right[training].mean().item()


if __name__ == "__main__":
    files, (epochs, seeds) = sorted(Path(sys.argv[1]).glob("*.npz")), map(int, sys.argv[2:])
    print(json.dumps([train(file, epochs, seed) for file in files for seed in range(seeds)]))
