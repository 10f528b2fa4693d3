"""The majority's and the minority's loss, from a loss for each row."""

import functools
import math
from collections.abc import Callable, Mapping
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from jbias._core.alignment import align_rows
from jbias._core.checks import check_counts
from jbias._core.sharding import is_spread
from jbias._losses.parameters import Parameters

GroupLoss = Callable[[Any], jax.Array]


def group_losses(
    per_example_loss: Callable[[Any, Any], jax.Array],
    data: Any,
    minority: Any,
    ridge: float = 0.0,
    *,
    chunk_size: int | None = None,
    mesh: jax.sharding.Mesh | None = None,
) -> tuple[GroupLoss, GroupLoss]:
    """Return L1 and L0: the loss summed over the majority's rows and over the minority's, each divided by all n rows.

    So L1 + L0 is the mean loss, plus (ridge / 2) |theta|^2, which goes to L1. The rows are split once, here.

    Args:
        per_example_loss: `per_example_loss(theta, batch)` -> one loss for each row of `batch`.
        data: an array or a pytree of arrays, each with n rows. A batch has the same structure.
        minority: n Booleans (or 0 and 1), true for the minority's rows. pandas inputs are aligned by index.
        ridge: the weight of the penalty on every float leaf of theta.
        chunk_size: the most rows in one batch. The working memory of the losses and their derivatives then does not
            grow with n. A row's loss must not depend on the other rows of its batch.
        mesh: the rows of every batch are spread over all of its devices.

    >>> import numpy as np, jbias
    >>> y = np.array([1.0, 1.0, 1.0, 5.0])
    >>> L1, L0 = jbias.group_losses(lambda theta, y: (theta - y) ** 2 / 2, y, y > 2)
    >>> float(L1(0.0)), float(L0(0.0))
    (0.375, 3.125)
    """
    if not (np.ndim(ridge) == 0 and 0 <= ridge < math.inf):
        raise ValueError(f"ridge must be a finite number of at least 0, but is {ridge!r}.")
    if chunk_size is not None:
        check_counts(chunk_size=chunk_size)
    if not isinstance(mesh, jax.sharding.Mesh | None):
        raise TypeError(f"mesh must be a jax.sharding.Mesh, such as jax.make_mesh gives, but is {mesh!r}.")
    data, minority = align_rows(data=data, minority=minority)
    mask = checked_mask(minority)
    columns = jax.tree.map_with_path(lambda path, leaf: _column(path, leaf, len(mask)), data)
    if not jax.tree.leaves(columns):
        raise ValueError("data holds no array. Pass an array, or a tuple or dict of arrays, with one row an example.")

    def loss_over(members: np.ndarray) -> GroupLoss:
        rows, real = _batches(np.flatnonzero(members), chunk_size, mesh.size if mesh else 1)
        arrays = jax.tree.map(lambda column: column[rows], columns), real

        def total(theta: Any, batch: Any, real: Any) -> jax.Array:
            losses = per_example_loss(theta, batch)
            if np.shape(losses) != rows.shape[-1:]:
                raise ValueError(
                    f"per_example_loss must return one loss a row, shape {rows.shape[-1:]}, but returned shape "
                    f"{np.shape(losses)}. Do not average the rows, and give predictions and labels the same shape."
                )
            return jnp.sum(losses if real is None else jnp.where(real, losses, 0))

        def mean(theta: Any, batches: Any, real: Any) -> jax.Array:
            if rows.ndim == 1:
                return total(theta, batches, real) / len(mask)
            one = jax.checkpoint(lambda chunk: total(theta, *chunk), prevent_cse=False)
            return jnp.sum(jax.lax.map(one, (batches, real))) / len(mask)

        return _on_mesh(mean, arrays, rows.ndim, mesh) if mesh else lambda theta: mean(theta, *arrays)

    majority, half_ridge = loss_over(~mask), float(ridge) / 2

    def penalised(theta: Any) -> jax.Array:
        return majority(theta) + half_ridge * sum(jnp.sum(jnp.square(x)) for x in Parameters(theta).floats.values())

    return penalised, loss_over(mask)


def _batches(rows: np.ndarray, chunk_size: int | None, devices: int) -> tuple[np.ndarray, np.ndarray | None]:
    """Arrange row numbers in equal batches that the devices divide. Rows are repeated to fill them, and masked out."""
    share = math.ceil(len(rows) / devices)
    chunks = math.ceil(share / max(1, chunk_size // devices)) if chunk_size else 1
    shape = (chunks, math.ceil(share / chunks) * devices)[chunks == 1 :]
    real = np.arange(math.prod(shape)).reshape(shape) < len(rows)
    return np.resize(rows, shape), None if real.all() else real


def _on_mesh(function: Callable[..., jax.Array], arrays: Any, leading: int, mesh: jax.sharding.Mesh) -> GroupLoss:
    """Return `function(theta, *arrays)` as a loss, with the last of the arrays' leading axes sharded."""
    spec = jax.P(*[None] * (leading - 1), mesh.axis_names)

    @functools.cache
    def placed(mesh: jax.sharding.Mesh, x64: bool) -> Any:  # a device rounds float64 data unless float64 is on
        with jax.ensure_compile_time_eval():
            typed = jax.tree.map(lambda x: x.astype(jnp.result_type(x)), arrays)
            return jax.device_put(typed, jax.NamedSharding(mesh, spec))

    def loss(theta: Any) -> jax.Array:
        x64 = jax.config.jax_enable_x64
        meshes = [jax.typeof(leaf).sharding.mesh for leaf in Parameters(theta).floats.values()]
        if not any(used.explicit_axes for used in (*meshes, jax.sharding.get_abstract_mesh())):
            return function(theta, *placed(jax.sharding.Mesh(mesh.devices, mesh.axis_names), x64))
        # The caller works with explicit axes, but the loss for each row need not say how its results are sharded.
        free = jax.sharding.auto_axes(function, axes=mesh.explicit_axes, out_sharding=jax.NamedSharding(mesh, jax.P()))
        return free(theta, *placed(mesh, x64))

    return loss


def checked_mask(minority: Any) -> np.ndarray:
    if isinstance(minority, Mapping):
        raise TypeError(
            f"minority must be one Boolean mask, but is a dict with the keys {list(minority)[:8]}. Call this function "
            "once per mask, or combine the masks with |."
        )
    if any(isinstance(leaf, jax.core.Tracer) for leaf in jax.tree.leaves(minority)):
        raise TypeError("minority is traced, but the rows must be split first. Call group_losses outside jit.")
    labels = np.asarray(minority)
    if labels.ndim != 1:
        raise ValueError(f"minority must have one label a row, shape (n,), but has shape {labels.shape}.")
    if labels.dtype.kind in "biuf":
        valid = (labels == 0) | (labels == 1)
    else:  # None, pandas' NA and text must not count as either group
        valid = np.array([isinstance(x, int | float | np.number | np.bool_) and x in (0, 1) for x in labels], bool)
    valid &= ~np.ma.getmaskarray(minority) if np.ma.isMaskedArray(minority) else True
    if not valid.all():
        row = int(np.argmin(valid))
        raise ValueError(
            f"minority has a missing or invalid label in row {row}: {list(minority)[row]!r}. Every label must be True "
            "or False (or 1 or 0). Drop the rows with no group, and pass a comparison such as sex == 'Female'."
        )
    mask = labels.astype(bool)
    if not mask.any():
        raise ValueError("minority marks no row, so the minority group is empty. Check the condition that defines it.")
    if mask.all():
        raise ValueError(
            "minority marks every row, so the majority group is empty. Check the condition that defines it."
        )
    return mask


def _column(path: Any, leaf: Any, rows: int) -> Any:
    name = f"data{jax.tree_util.keystr(path)}"
    column = leaf if isinstance(leaf, jax.Array) and not is_spread(leaf) else np.asarray(leaf)
    if column.shape[:1] != (rows,):
        raise ValueError(f"{name} must be an array with {rows} rows, as minority has, but has shape {column.shape}.")
    if column.dtype.kind in "OUSMm":
        raise TypeError(f"{name} must hold numbers, but has dtype {column.dtype}. Encode text, and convert to float.")
    if not isinstance(column, jax.core.Tracer):
        missing = np.isnan(np.asarray(column)) | (np.ma.getmaskarray(leaf) if np.ma.isMaskedArray(leaf) else False)
        if missing.any():
            raise ValueError(f"{name} holds NaN in row {np.argwhere(missing)[0, 0]}. Drop or impute missing values.")
    return column
