"""The devices of a run, and what its processes must tell each other. The first process keeps the run folder."""

import json
import os
import warnings
from collections.abc import Callable
from typing import Any

import jax
import numpy as np
from jax.experimental import multihost_utils


class Hosts:
    def __init__(self, mesh: Any) -> None:
        if mesh is None:
            (default,) = jax.device_put(0).devices()
            self.devices = jax.devices() if jax.process_count() > 1 else [default]
            if jax.process_count() > 1 and default.platform == "gpu":
                warn_about_unused_gpus(len(self.devices))
        else:
            self.devices = list(np.ravel(mesh.devices if isinstance(mesh, jax.sharding.Mesh) else mesh))
        if not self.devices or not all(isinstance(device, jax.Device) for device in self.devices):
            raise TypeError(f"mesh must be a jax.sharding.Mesh or a list of devices like jax.devices(), not {mesh!r}.")
        owners = {device.process_index for device in self.devices}
        self.several = owners != {jax.process_index()}
        if self.several and len(owners) != jax.process_count():
            raise ValueError("mesh must hold devices of every process, or of this process alone.")
        self.first = not self.several or jax.process_index() == 0

    def share(self, tree: Any) -> Any:
        """Return the first process's arrays. The others pass arrays of the same shapes."""
        if not self.several:
            return tree
        # As bytes, since the broadcast is a sum, which would turn -0.0 into 0.0 and narrow some types.
        raw = multihost_utils.broadcast_one_to_all([np.frombuffer(leaf.tobytes(), np.uint8) for leaf in tree])
        pairs = zip(raw, tree, strict=True)
        return [np.asarray(new, np.uint8).view(old.dtype).reshape(old.shape) for new, old in pairs]

    def on_first(self, action: Callable[[], Any]) -> Any:
        """Run `action` on the first process. All get its JSON value or an error, so that none is left waiting."""
        if not self.several:
            return action()
        failure = None
        try:
            answer = {"value": action() if self.first else None}
        except Exception as error:
            answer, failure = {"error": str(error)}, error
        # All get here by one line: on JAX 0.12, a broadcast that the processes reach by different lines hangs.
        answer = self._announce(answer)
        if "error" in answer:
            raise failure or ValueError(answer["error"])
        return answer["value"]

    def check_agreement(self, settings: dict[str, Any]) -> None:
        if not self.several:
            return
        first = self.on_first(lambda: settings)
        differs = multihost_utils.process_allgather(np.array([first[name] != settings[name] for name in settings]))
        if names := [name for name, flag in zip(settings, differs.any(axis=0), strict=True) if flag]:
            raise ValueError(
                f"the processes of this run differ in {', '.join(names)}. "
                "Each must call train with the same arguments and the whole data set."
            )

    def _announce(self, message: dict[str, Any]) -> dict[str, Any]:
        text = np.frombuffer(json.dumps(message).encode(), np.uint8)
        (length,) = self.share([np.array(len(text))])
        return json.loads(self.share([np.resize(text, int(length))])[0].tobytes())


def warn_about_unused_gpus(device_count: int) -> None:
    """Under Slurm, `jax.distributed.initialize()` gives each task one GPU, however many its node has."""
    gpus_per_node, node_count = (
        int(os.environ.get(name, 0)) for name in ("SLURM_GPUS_ON_NODE", "SLURM_STEP_NUM_NODES")
    )
    if device_count < gpus_per_node * node_count:
        warnings.warn(
            f"This run uses {device_count} of the {gpus_per_node * node_count} GPUs that Slurm allocated, because JAX "
            f"gives each task one GPU. Start it with srun --ntasks-per-node={gpus_per_node}, or call "
            f"jax.distributed.initialize(local_device_ids=list(range({gpus_per_node}))) in one task per node.",
            RuntimeWarning,
            stacklevel=4,
        )
