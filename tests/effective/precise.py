"""The equations as the manual prints them, in 200-digit arithmetic, with none of the solver's rearrangements."""

import mpmath
import numpy as np


def joint_risks(proportions, feature_cov, weight_cov, shift_cov, noise_var, phi, psi, ridge):
    """Return (bias, variance). Covariances are matrices of mpmath, or eigenvalues."""
    with mpmath.workdps(200):
        matrix = lambda x: x if isinstance(x, mpmath.matrix) else mpmath.diag([float(value) for value in x])
        Sigma, Delta, Theta = [matrix(x) for x in feature_cov], [matrix(x) for x in shift_cov], matrix(weight_cov)
        p, phi, ridge = [mpmath.mpf(float(x)) for x in proportions], mpmath.mpf(float(phi)), mpmath.mpf(float(ridge))
        p = [x / sum(p) for x in p]
        K, d, eye = len(p), Theta.rows, mpmath.eye(Theta.rows)
        Sigma, gamma = [eye, *Sigma], None if psi is None else float(psi) / phi
        tr = lambda x: sum(x[i, i] for i in range(d)) / d
        add = lambda terms: sum(terms, 0 * eye)

        kappa, e = ridge, [mpmath.mpf(1)] * K
        for _ in range(2000):
            w = [kappa, *(p[j] * e[j] for j in range(K))]
            G = add(x * S for x, S in zip(w, Sigma, strict=True)) ** -1
            P = [x * G * S for x, S in zip(w, Sigma, strict=True)]
            gradient = [0 if gamma is None else gamma - 1 + tr(P[0]) - ridge / kappa]
            gradient += [p[j] * (e[j] - 1) / phi + tr(P[j + 1]) for j in range(K)]
            H = mpmath.diag([ridge / kappa + tr(P[0]), *(w[a] / phi + tr(P[a]) for a in range(1, K + 1))])
            H -= mpmath.matrix([[tr(x * y) for x in P] for y in P])
            if gamma is None:
                H[0, :], H[:, 0], H[0, 0] = 0, 0, 1
            step = list(-mpmath.lu_solve(H, gradient))
            if (length := max(0, *step) - min(0, *step)) < 1e-40:
                break
            factors = [mpmath.exp(h * mpmath.log1p(length) / length) for h in step]
            kappa, e = kappa * factors[0], [x * factor for x, factor in zip(e, factors[1:], strict=True)]
        assert length < 1e-40

        i, U = 0 if gamma is None else 1 / gamma, eye - P[0]
        c = [kappa**2, *(phi * p[j] * e[j] ** 2 for j in range(K))]
        spread = lambda x, prior: x * prior * x.T
        q = [i * tr(spread(U, Theta) + add(spread(P[j + 1], Delta[j]) for j in range(K)))]
        for s in range(K):
            shifts = add(spread(P[j + 1] - int(j == s) * eye, Delta[j]) for j in range(K))
            q.append(tr(Sigma[s + 1] * (spread(P[0], Theta) + shifts)))
        L = mpmath.matrix([[c[b] * tr(S * G * Sigma[b] * G) for b in range(K + 1)] for S in Sigma])
        L[0, :] *= i
        L[0, 0] = i * tr(U * U)
        noise = mpmath.matrix([0, *map(float, np.broadcast_to(noise_var, K))])
        sides = mpmath.matrix(q), L * noise
        return np.array([[float(x) for x in mpmath.lu_solve(mpmath.eye(K + 1) - L, side)][1:] for side in sides])


def gram(factor):
    """F F' without rounding, so that its rank is exact."""
    with mpmath.workdps(200):
        return mpmath.matrix(factor.tolist()) * mpmath.matrix(factor.tolist()).T
