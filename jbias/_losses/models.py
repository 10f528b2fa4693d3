"""A Flax model as two group losses, with its statistics and its dropout frozen."""

import inspect
import math
from collections.abc import Callable, Mapping
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax.ad_checkpoint import checkpoint_name

from jbias._losses.groups import GroupLoss, group_losses
from jbias._losses.tracing import MODEL_OUTPUT, trace

Predict = Callable[[Any, jax.Array], Any]
# The names under which models take their mode, and the value that means training.
_SWITCHES = {"train": True, "training": True, "is_training": True, "deterministic": False, "use_running_average": False}


def model_output(predictions: Any) -> Any:
    """Return `predictions` unchanged, marked as the place where the model ends and the loss begins.

    `gauss_newton=True` needs this mark. The model is then linearised, and what follows the mark keeps its curvature.

    >>> import jax.numpy as jnp, jbias
    >>> loss = lambda x: (jbias.model_output(x**2) - 4) ** 2 / 2
    >>> float(jbias.spectrum(loss, 1.0).largest[0]), float(jbias.spectrum(loss, 1.0, gauss_newton=True).largest[0])
    (-2.0, 4.0)
    """
    return jax.tree.map(lambda leaf: checkpoint_name(leaf, MODEL_OUTPUT), predictions)


def model_losses(
    model: Any,
    data: tuple[Any, Any],
    minority: Any,
    ridge: float = 0.0,
    *,
    variables: Any = None,
    loss: Callable[[Any, Any], jax.Array] | None = None,
    chunk_size: int | None = None,
    mesh: jax.sharding.Mesh | None = None,
) -> tuple[GroupLoss, GroupLoss, Any]:
    """Return L1, L0 and theta for a Flax model, as `group_losses` defines them.

    The model runs in evaluation mode: BatchNorm uses its stored statistics and dropout is off. Theta holds the
    trainable parameters only, and the model is left as it is.

    Args:
        model: a `flax.linen` or `flax.nnx` module.
        data: the inputs and the labels, `(X, y)`, as the model takes them.
        minority: n Booleans, true for the minority's rows. pandas inputs are aligned by index.
        ridge: the weight of the penalty on theta.
        variables: for linen, what `model.init` returned or training has made of it.
        loss: `loss(outputs, y)` -> one loss a row. The default is the cross-entropy of logits and integer labels, and
            with one output, of a logit and the labels 0 and 1.
        chunk_size: the most rows in one batch.
        mesh: devices over which the rows are spread.

    >>> import flax.linen as nn, jax, numpy as np, jbias
    >>> X, y = np.eye(4, dtype="float32"), np.array([0, 0, 1, 2])
    >>> model = nn.Dense(3, kernel_init=nn.initializers.zeros)
    >>> L1, L0, theta = jbias.model_losses(model, (X, y), y == 2, variables=model.init(jax.random.key(0), X))
    >>> round(float(L1(theta) + L0(theta)), 4)  # log 3
    1.0986
    """
    from flax import linen

    if not (isinstance(data, tuple | list) and len(data) == 2):
        raise TypeError("data must be the pair (X, y). For a Dataset, pass (dataset.inputs(), dataset.y).")
    predict, theta = _from_linen(model, variables) if isinstance(model, linen.Module) else _from_nnx(model, variables)
    row = jax.tree.map(lambda column: jnp.asarray(column[:1]), jax.tree.map(_array, data[0]))
    program, _ = trace(lambda row, theta: predict(theta, row), row, theta)
    if program.uses("random_bits"):
        raise ValueError(_LIVE)
    chosen = loss or _cross_entropy([var.shape for var in program.outputs], _array(data[1]))
    per_example = lambda theta, batch: chosen(model_output(predict(theta, batch[0])), batch[1])
    return *group_losses(per_example, tuple(data), minority, ridge, chunk_size=chunk_size, mesh=mesh), theta


def mode(model: Any, train: bool) -> dict[str, bool]:
    """The keywords that put `model` in training or evaluation mode."""
    taken = inspect.signature(model.__call__).parameters
    return {name: train == training for name, training in _SWITCHES.items() if name in taken}


def check_linen_variables(variables: Any) -> None:
    if not (isinstance(variables, Mapping) and "params" in variables):
        raise TypeError("variables must be what model.init returns: a dictionary with the key 'params'.")


def check_nnx(model: Any, variables: Any) -> None:
    from flax import nnx

    if not isinstance(model, nnx.Module):
        raise TypeError(
            f"model must be an instance of a flax.linen or flax.nnx module, not {model!r}. "
            "jbias.models.create(name) builds one by name."
        )
    if variables is not None:
        raise ValueError("an nnx model holds its own variables: set them with nnx.update, and leave out variables=.")


def _array(column: Any) -> Any:
    return column if isinstance(column, jax.Array) else np.asarray(column)


def _from_linen(model: Any, variables: Any) -> tuple[Predict, Any]:
    from flax import errors, linen

    check_linen_variables(variables)
    rest = {name: tree for name, tree in variables.items() if name != "params"}
    switches = {linen.BatchNorm: "use_running_average", linen.Dropout: "deterministic"}

    def frozen(call: Callable[..., Any], args: tuple[Any, ...], kwargs: dict[str, Any], context: Any) -> Any:
        """Some models fix the mode of a layer where they build it."""
        switch = next((name for kind, name in switches.items() if isinstance(context.module, kind)), None)
        if switch is None or context.method_name != "__call__":
            return call(*args, **kwargs)
        object.__setattr__(context.module, switch, None)
        given = dict(zip(inspect.signature(call).parameters, args, strict=False)) | kwargs
        return call(**given | {switch: True})

    def predict(theta: Any, x: jax.Array) -> Any:
        try:
            with linen.intercept_methods(frozen):
                return model.apply({"params": theta, **rest}, x, **mode(model, False))
        except (errors.InvalidRngError, errors.ModifyScopeVariableError) as error:
            raise ValueError(_LIVE) from error

    return predict, variables["params"]


def _from_nnx(model: Any, variables: Any) -> tuple[Predict, Any]:
    from flax import nnx

    check_nnx(model, variables)
    copy = nnx.clone(model)
    copy.eval()
    graph, params, rest = nnx.split(copy, nnx.Param, ...)  # type: ignore[misc]

    def predict(theta: Any, x: jax.Array) -> Any:
        merged = nnx.merge(graph, theta, rest, copy=True)
        statistics = lambda: jax.tree.leaves(nnx.state(merged, nnx.BatchStat))
        before, outputs = statistics(), merged(x, **mode(model, False))
        if any(old is not new for old, new in zip(before, statistics(), strict=True)):
            raise ValueError(_LIVE)
        return outputs

    return predict, params


_LIVE = (
    "The model is not deterministic: in evaluation mode it still draws random numbers or updates its state. "
    "Give its __call__ a `train` argument that turns this off."
)


def _cross_entropy(shapes: list[tuple[int, ...]], labels: Any) -> Callable[[Any, Any], jax.Array]:
    import optax

    shape = shapes[0] if len(shapes) == 1 else ()
    if len(shape) not in (1, 2) or labels.ndim != 1 or labels.dtype.kind not in "biuf":
        raise ValueError("The default loss needs one row of logits and one label for each example. Pass loss=.")
    classes = math.prod(shape[1:])
    if not (valid := np.isin(labels, range(max(classes, 2)))).all():
        raise ValueError(
            f"The model has {classes} output{'s' * (classes > 1)}, so labels must be whole numbers from 0 to "
            f"{max(classes, 2) - 1}, but row {valid.argmin()} has {labels[valid.argmin()]}. For regression, pass loss=."
        )
    if classes == 1:
        return lambda logits, y: optax.sigmoid_binary_cross_entropy(logits.ravel(), y.astype(logits.dtype))
    return lambda logits, y: optax.softmax_cross_entropy_with_integer_labels(logits, y.astype("int32"))
