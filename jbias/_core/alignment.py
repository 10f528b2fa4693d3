"""Row alignment of pandas inputs by index."""

import sys
from collections.abc import Callable, Mapping, Sized
from typing import Any

import jax


def align_rows(**named_inputs: Any) -> tuple[Any, ...]:
    """Return the inputs in keyword order, with every Series and DataFrame in the row order of the first one.

    An input is a Series, a DataFrame, a pytree that contains them, or any other value, which is returned unchanged.
    Containers and pandas types are preserved. If all indexes are equal, duplicate labels included, nothing is copied.
    The keywords are the argument names used in error messages.

    Raises:
        ValueError: if two indexes differ and the rows cannot be matched: the sets of labels differ, a label is
            duplicated, or another input has rows but no index, so that it could be in either order.

    >>> import pandas as pd
    >>> y, minority = pd.Series([1, 2, 3], index=list("abc")), pd.Series([True, False, False], index=list("cba"))
    >>> align_rows(y=y, minority=minority)[1].tolist()
    [False, False, True]
    """
    inputs = tuple(named_inputs.values())
    if "pandas" not in sys.modules:
        return inputs
    leaves: list[tuple[str, Any]] = []
    for name, value in named_inputs.items():
        _map_leaves(lambda path, leaf: leaves.append((path, leaf)), name, value)
    indexes = [(path, leaf.index) for path, leaf in leaves if is_pandas(leaf)]
    if not indexes:
        return inputs
    reference_path, reference = indexes[0]
    indexers = {
        path: _compute_indexer(reference_path, reference, path, index)
        for path, index in indexes[1:]
        if not index.equals(reference)
    }
    if not indexers:
        return inputs
    if unindexed := [path for path, leaf in leaves if _has_unindexed_rows(leaf)]:
        raise ValueError(
            f"{reference_path} and {next(iter(indexers))} have their index in different orders, and {unindexed[0]} "
            f"has no index, so its row order is ambiguous. Pass {unindexed[0]} as a pandas object with its index, or "
            "put all inputs in one order."
        )
    reorder = lambda path, leaf: leaf.iloc[indexers[path]] if path in indexers else leaf
    return tuple(_map_leaves(reorder, name, value) for name, value in named_inputs.items())


def is_pandas(value: Any) -> bool:
    """Whether `value` is a Series or a DataFrame. This does not import pandas."""
    pandas = sys.modules.get("pandas")
    return pandas is not None and isinstance(value, pandas.Series | pandas.DataFrame)


def _map_leaves(function: Callable[[str, Any], Any], name: str, value: Any) -> Any:
    """Apply `function(path, leaf)`, where a leaf is a pandas object or a largest subtree that contains none."""
    if isinstance(value, Mapping) and (type(value) is dict or jax.tree_util.all_leaves([value])):
        # JAX would sort the keys of a dict, and does not traverse other mappings.
        return {key: _map_leaves(function, f"{name}[{key!r}]", item) for key, item in value.items()}
    has_no_pandas = lambda node: not any(map(is_pandas, jax.tree.leaves(node)))
    apply = lambda path, leaf: function(name + jax.tree_util.keystr(path), leaf)
    return jax.tree.map_with_path(apply, value, is_leaf=has_no_pandas)


def _has_unindexed_rows(leaf: Any) -> bool:
    if is_pandas(leaf) or isinstance(leaf, str | bytes):
        return False
    return isinstance(leaf, Sized) and getattr(leaf, "ndim", 1) > 0 and len(leaf) > 0


def _compute_indexer(reference_path: str, reference: Any, path: str, index: Any) -> Any:
    """Return the position in `index` of each label of `reference`."""
    problem = f"{path} cannot be aligned with {reference_path}"
    remedy = "Take both from one DataFrame, or pass .to_numpy() of each to match the rows by position."
    for owner, labels in ((reference_path, reference), (path, index)):
        if not labels.is_unique:
            duplicate = labels[labels.duplicated()].tolist()[0]
            raise ValueError(f"{problem}: their indexes differ, and {owner} repeats the label {duplicate!r}. {remedy}")
    if len(index) != len(reference):
        raise ValueError(f"{problem}: they have {len(index):,} and {len(reference):,} rows. {remedy}")
    if index.nlevels != reference.nlevels:
        raise ValueError(f"{problem}: their indexes have {index.nlevels} and {reference.nlevels} levels. {remedy}")
    if index.nlevels > 1 and None not in index.names and set(index.names) == set(reference.names):
        index = index.reorder_levels(reference.names)
    indexer = index.get_indexer(reference)
    if (indexer < 0).any():
        missing = reference[indexer < 0].tolist()[0]
        raise ValueError(f"{problem}: its index lacks the label {missing!r}. {remedy}")
    return indexer
