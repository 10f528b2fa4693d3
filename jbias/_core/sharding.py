"""Arrays on several devices. Our kernels leave their layout to the compiler, whatever the axis types of a mesh."""

from typing import Any

import jax


def is_spread(x: Any) -> bool:
    return isinstance(x, jax.Array) and not isinstance(x, jax.core.Tracer) and len(x.devices()) > 1


def automatic(x: Any) -> Any:
    """Return `x` with no sharded axis in its type: where it is if possible, and otherwise whole on every device."""
    if not (is_spread(x) and isinstance(x.sharding, jax.NamedSharding)):
        return x
    mesh = x.sharding.mesh
    if jax.sharding.get_abstract_mesh().explicit_axes:  # under `jax.set_mesh` no other mesh may be used
        return jax.device_put(x, jax.NamedSharding(mesh, jax.P()))
    return jax.device_put(x, jax.NamedSharding(jax.sharding.Mesh(mesh.devices, mesh.axis_names), x.sharding.spec))


def beside(x: Any, others: list[Any]) -> Any:
    """Copy `x` to every device of the first of `others` that is on a mesh."""
    shardings = (y.sharding for y in others if is_spread(y) and isinstance(y.sharding, jax.NamedSharding))
    return x if (first := next(shardings, None)) is None else jax.device_put(x, jax.NamedSharding(first.mesh, jax.P()))
