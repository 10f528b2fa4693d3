"""The NumPy loops that `jbias.effective` is timed against. They are written to be fast, one point or draw at a time."""

import math

import numpy as np


def newton(p, Sigma, Theta, Delta, noise, phi, psi, ridge):
    """Return one model's risks at one point, by the damped Newton method of the manual, for eigenvalues."""
    K, D = Sigma.shape
    gamma, a = psi / phi, p @ Sigma.sum(1) / D
    F, low, high = min(1, 1 / phi, gamma), -60.0, 60.0
    for _ in range(14):  # start from the isotropic solution
        x = (low + high) / 2
        f, o = F / (1 + math.exp(-x)), F / (1 + math.exp(x))
        e, kappa = phi * (1 / phi - F + o), ridge / (gamma - F + o)
        low, high = (low, x) if f * kappa > a * e * (1 - F + o) else (x, high)
    v, S = np.array([kappa] + [e] * K), np.vstack([np.ones(D), Sigma])
    shares, counts = np.append(1, p), np.append(gamma - 1, -p / phi)
    for _ in range(100):
        terms = (shares * v)[:, None] * S
        P = terms / terms.sum(0)
        traces, r = P.sum(1) / D, shares * v / phi
        r[0] = ridge / v[0]
        gradient = counts + traces + r
        gradient[0] -= 2 * r[0]
        h = np.linalg.solve(P @ P.T / D - np.diag(r + traces), gradient)
        beta = max(0, h.max()) - min(0, h.min())
        v = v * np.exp(h * (math.log1p(beta) / beta if beta else 1))
        if beta < 1e-7:
            break
    terms = (shares * v)[:, None] * S
    G = 1 / terms.sum(0)
    P = terms * G
    leak, U = (P[1:] ** 2 * Delta).sum(0), 1 - P[0]
    own = (Sigma * (P[0] ** 2 * Theta + leak + (1 - 2 * P[1:]) * Delta)).sum(1)
    q, c = np.append((U**2 * Theta + leak).sum() / gamma, own) / D, phi * shares * v**2
    c[0] = v[0] ** 2
    L = (S * G**2) @ S.T * c / D
    L[0] /= gamma
    L[0, 0] = U @ U / (D * gamma)
    return np.linalg.solve(np.eye(K + 1) - L, q + L[:, 1:] @ noise)[1:]


def risks(p, Sigma, Theta, Delta, noise, phi, psi, ridge):
    """Return the joint and the separate risks, with shape (*grid, 2, K)."""
    p, Sigma, Theta, Delta, noise = map(np.array, (p, Sigma, Theta, Delta, noise))
    points, one, found = np.broadcast(phi, psi, ridge), np.ones(1), []
    for x, y, penalty in points:
        x, y, penalty = float(x), float(y), float(penalty)
        found.extend(newton(p, Sigma, Theta, Delta, noise, x, y, penalty))
        for j in range(len(p)):
            own = slice(j, j + 1)
            found.extend(newton(one, Sigma[own], Theta, Delta[own], noise[own], x / p[j], y / p[j], penalty))
    return np.reshape(found, (*points.shape, 2, len(p)))


def simulate(counts, Sigma, Theta, Delta, noise, m, ridges, draws):
    """Return the risks of each draw, (draws, ridges, 2, K), averaged exactly over the true weights and the noise.

    The covariances are diagonal, with d entries. Each fit solves the smaller of the primal and the dual system, and
    forms its Gram matrix once for all ridges.
    """
    random, (K, d) = np.random.default_rng(0), Sigma.shape
    found, identity = np.empty((draws, len(ridges), 2, K)), np.eye(d)
    for draw in range(draws):
        X = [random.standard_normal((count, d)) * np.sqrt(row) for count, row in zip(counts, Sigma, strict=True)]
        S = random.standard_normal((d, m)) / np.sqrt(d) if m else None
        designs = [x @ S if m else x for x in X]
        for model, members in [(0, range(K))] + [(1, [j]) for j in range(K)]:
            A = np.vstack([designs[j] for j in members])
            tall = len(A) >= A.shape[1]
            gram = A.T @ A if tall else A @ A.T
            for index, ridge in enumerate(ridges):
                inverse = np.linalg.inv(gram + len(A) * ridge * np.eye(len(gram)))  # faster here than solve
                T = inverse @ A.T if tall else A.T @ inverse
                parts = np.split(S @ T if m else T, np.cumsum([counts[j] for j in members])[:-1], 1)
                P = {j: part @ X[j] for j, part in zip(members, parts, strict=True)}
                shared = (sum(P.values()) - identity) ** 2 @ Theta / d
                for j, part in zip(members, parts, strict=True):
                    shared += noise[j] * np.vecdot(part, part) + P[j] ** 2 @ Delta[j] / d
                for j in members:
                    found[draw, index, model, j] = Sigma[j] @ (shared + (1 - 2 * P[j].diagonal()) * Delta[j] / d)
    return found


def catch_up(counts, Sigma, Theta, noise, draws):
    """Return when each group's mean risk under gradient flow first falls to a tenth, with no shift in the weights."""
    random, n, d = np.random.default_rng(0), sum(counts), len(Theta)
    times, curves = np.geomspace(1e-2, 1e4, 100), 0
    for _ in range(draws):
        X = random.standard_normal((n, d)) * np.repeat(np.sqrt(Sigma), counts, 0)
        rates, V = np.linalg.eigh(X.T @ X / n)
        left, prior, metrics = np.exp(-rates * times[:, None]), (V.T * Theta) @ V / d, (V.T * Sigma[:, None]) @ V
        variance = np.diagonal(metrics, 0, 1, 2) @ ((1 - left) ** 2 / rates).T * noise / n
        curves += (np.vecdot(left @ (metrics * prior), left) + variance) / draws
    levels = 0.1 * Sigma @ Theta / d
    falling = [slice(np.argmax(curve < level), None, -1) for curve, level in zip(curves, levels, strict=True)]
    return np.exp(
        [np.interp(x, y[part], np.log(times)[part]) for x, y, part in zip(levels, curves, falling, strict=True)]
    )


def estimate(X, y, groups):
    """Return each group's least-squares weights, second moments and noise."""
    found = []
    for label in np.unique(groups):
        A, b = X[groups == label], y[groups == label]
        weights, residual, rank, _ = np.linalg.lstsq(A, b)
        found.append((weights, A.T @ A / len(A), residual / (len(A) - rank)))
    return [np.array(column) for column in zip(*found, strict=True)]
