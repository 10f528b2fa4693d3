"""The bias and variance of a fit to given rows, averaged exactly over the true weights and the label noise.

Arrays have the draws on their first axis. A covariance is a vector of eigenvalues or a matrix. That of the true weights
is given by a root: a vector, or F with F F' equal to it, or None if it is zero. A linear map into the fitted weights is
held transposed, so that its last axis has length d.
"""

from typing import Any, NamedTuple

from jbias.effective._backend import Array
from jbias.effective._inputs import EPS


class Group(NamedTuple):
    rows: Array  # (draws, rows, d), scaled so that the loss is the plain sum of squares
    design: Array  # the rows after the projection
    gram: Array | None  # rows' rows, if it is at hand
    noise: Array  # the variance of a label, on that scale
    features: Array
    shift: Array | None  # the root of Delta / d
    mean: Array | None  # (1, d)


def by_inverse(groups: list[Group], common: Array | None, S: Array | None, ridge: Array) -> Array:
    """Return (2, draws, K) for one penalty. The system that is inverted is the smaller one, and must be well posed."""
    xp, dense = groups[0].rows.__array_namespace__(), groups[0].features.ndim == 2
    d = groups[0].rows.shape[-1]
    outer = lambda x, y: x.mT @ y if dense else xp.einsum("bnd,bnd->bd", x, y)
    resolvent = lambda gram: _inverse(gram + ridge * xp.eye(gram.shape[-1]))

    # The noiseless fit is the sum over groups of w_j' rows_j' maps_j. Where `rows` is None it is part of the map.
    rows = [group.rows for group in groups]
    count = sum(x.shape[1] for x in rows)
    if S is None and count >= d:
        grams = [group.rows.mT @ group.rows if group.gram is None else group.gram for group in groups]
        G = resolvent(sum(grams[1:], grams[0]))
        maps = [gram @ G for gram in grams[1:]]
        maps, rows = [xp.eye(d) - sum(maps, ridge * G), *maps], [None] * len(groups)
        noise = outer(sum(group.noise * x for group, x in zip(groups, maps, strict=True)), G)
    else:
        A = _joined([group.design for group in groups])
        if count >= A.shape[-1]:
            H, back = resolvent(A.mT @ A), xp.matrix_transpose(S)
            T = A @ H @ back if count < d else A @ (H @ back)
        else:
            T = resolvent(A @ A.mT) @ A
            T = T if S is None else T @ S.mT
        maps = _by_group(groups, T)
        noise = sum(group.noise * outer(x, x) for group, x in zip(groups, maps, strict=True))
        if 3 * count > 2 * d:  # then d x d products are cheaper than those of the rows' size
            maps, rows = [x.mT @ y for x, y in zip(rows, maps, strict=True)], [None] * len(groups)

    def carried(x: Array | None, reach: Array, root: Array | None) -> tuple[Any, Any]:
        """The covariance of the part of the fit that one random term makes, and its covariance with that term."""
        if root is None:
            return 0, 0
        if x is None:
            image = root.T @ reach if dense else root[:, None] * reach
            return outer(image, image), root @ image if dense else root * xp.linalg.diagonal(image)
        image = _times(x, root)
        return outer(image @ image.mT @ reach, reach), outer(_times(image, root.T), reach)

    pooled, whole = (None, sum(maps[1:], maps[0])) if rows[0] is None else (_joined(rows), T)
    spread, shared = carried(pooled, whole, common)
    own = [carried(x, y, group.shift) for x, y, group in zip(rows, maps, groups, strict=True)]
    error = sum((term for term, _ in own), 0 * noise + spread - 2 * shared)
    found = []
    if groups[0].mean is not None:
        images = [group.mean if x is None else group.mean @ x.mT for x, group in zip(rows, groups, strict=True)]
        fitted = sum(x @ y for x, y in zip(images, maps, strict=True))
    for (_, cross), group in zip(own, groups, strict=True):
        errors = error - 2 * cross + (0 if group.mean is None else outer(fitted - group.mean, fitted - group.mean))
        bias, variance = ((x * group.features).reshape(len(x), -1).sum(1) for x in (errors, noise))
        found.append(xp.stack([bias + _energy(group.features, common, group.shift), variance]))
    return xp.stack(found, -1)


def by_spectrum(groups: list[Group], common: Array | None, S: Array | None, ridges: Array, times: Array) -> Array:
    """Return (2, draws, points, K) for many penalties and times, from one eigendecomposition.

    The fit is `(f * (y @ labels)) @ basis`, where only f depends on the point. So a risk is a quadratic form in f.
    """
    xp = groups[0].rows.__array_namespace__()
    A = _joined([group.design for group in groups])
    if A.shape[1] >= A.shape[2]:
        values, vectors = xp.linalg.eigh(A.mT @ A)
        labels, basis = A @ vectors, vectors.mT
    else:
        values, labels = xp.linalg.eigh(A @ A.mT)
        basis = labels.mT @ A
    basis = basis if S is None else basis @ S.mT
    kept = (values > 4 * values.shape[1] * EPS * values[:, -1:])[:, None]
    rates = xp.where(kept, values[:, None] + ridges[:, None], 1)
    f = xp.where(kept, -xp.expm1(-rates * times[:, None]) / rates, 0)

    parts = _by_group(groups, labels)
    noise = sum(group.noise * (part.mT @ part) for part, group in zip(parts, groups, strict=True))
    loadings = [part.mT @ group.rows for part, group in zip(parts, groups, strict=True)]

    def carried(loading: Array, root: Array | None) -> tuple[Any, Any]:
        if root is None:
            return 0, 0
        image = _times(loading, root)
        return image @ image.mT, _times(image, root.T)

    signal, shared = carried(sum(loadings[1:], loadings[0]), common)
    own = [carried(loading, group.shift) for loading, group in zip(loadings, groups, strict=True)]
    signal = sum((term for term, _ in own), signal)
    if groups[0].mean is not None:
        mean: Array = sum(xp.vecdot(x, group.mean) for x, group in zip(loadings, groups, strict=True))
        fitted = (f * mean[:, None]) @ basis
    found = []
    for (_, cross), group in zip(own, groups, strict=True):
        seen = _times(basis, group.features)
        metric = seen @ basis.mT
        bias, variance = (xp.vecdot(f @ (metric * moment), f) for moment in (signal, noise))
        bias = bias - 2 * xp.vecdot(f, (seen * (shared + cross)).sum(-1)[:, None])
        if group.mean is not None:
            bias = bias + xp.vecdot(_times(fitted - group.mean, group.features), fitted - group.mean)
        found.append(xp.stack([bias + _energy(group.features, common, group.shift), variance]))
    return xp.stack(found, -1)


def _inverse(matrix: Array) -> Array:
    factor = _inverse_root(matrix)
    return factor.mT @ factor


def _inverse_root(matrix: Array) -> Array:
    """The inverse of the Cholesky factor, by halves. It is nearly all products, which run far faster than LAPACK."""
    xp, half = matrix.__array_namespace__(), matrix.shape[-1] // 2
    if half <= 25:
        return xp.linalg.inv(xp.linalg.cholesky(matrix))
    first = _inverse_root(matrix[:, :half, :half])
    below = matrix[:, half:, :half] @ first.mT
    second = _inverse_root(matrix[:, half:, half:] - below @ below.mT)
    upper, lower = [first, xp.zeros_like(below.mT)], [-second @ (below @ first), second]
    return xp.concatenate([xp.concatenate(upper, 2), xp.concatenate(lower, 2)], 1)


def _energy(features: Array, *roots: Array | None) -> Any:
    """The risk of the zero vector that is due to these random terms."""
    return sum((_times(root.T, features) * root.T).sum() for root in roots if root is not None)


def _joined(parts: list[Array]) -> Array:
    return parts[0] if len(parts) == 1 else parts[0].__array_namespace__().concatenate(parts, 1)


def _by_group(groups: list[Group], stacked: Array) -> list[Array]:
    parts = []
    for group in groups:
        parts.append(stacked[:, : group.rows.shape[1]])
        stacked = stacked[:, group.rows.shape[1] :]
    return parts


def _times(array: Array, factor: Array) -> Array:
    return array @ factor if factor.ndim == 2 else array * factor
