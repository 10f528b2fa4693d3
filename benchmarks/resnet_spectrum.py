"""The largest eigenvalues of both groups' Hessians for a ResNet-18 on 512 CIFAR-10 images: time and peak memory.

The network is at its random start, with its BatchNorm statistics frozen. Dogs are the minority. Run it with
`python -m benchmarks.resnet_spectrum`. It has no rival, and takes minutes.
"""

import jax

import jbias
from benchmarks.timing import measure

if __name__ == "__main__":
    data, model = jbias.datasets.load("cifar10", imbalance=1).take(slice(512)), jbias.models.create("resnet18")
    variables = jax.jit(model.init)(jax.random.key(0), data.inputs()[:1])
    *losses, theta = jbias.model_losses(model, (data.inputs(), data.y), data.minority, variables=variables)
    print(f"{sum(leaf.size for leaf in jax.tree.leaves(theta)):,} parameters, {data.minority.sum()} dogs")
    for name, loss in zip(("L1", "L0"), losses, strict=True):
        timing = measure(lambda loss=loss: jbias.spectrum(loss, theta, 5, which="largest"), repeats=0)
        print(
            f"{name}: {timing.result}\n  {timing.cold:.0f} s with compilation, peak {timing.memory:.1f} GB", flush=True
        )
