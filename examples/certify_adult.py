"""Prove how far high-income women move a logistic regression on the Adult census table.

The file is read from the folder JBIAS_DATA, or downloaded once.
"""

import numpy as np
import optax

import jbias

data = jbias.datasets.adult()
print(data)
n = len(data.y)
X1, y1 = data.X[~data.minority], data.y[~data.minority]
X0, y0 = data.X[data.minority], data.y[data.minority]

for ridge in (1e-3, 10.0):

    def L1(theta, ridge=ridge):
        return optax.sigmoid_binary_cross_entropy(X1 @ theta, y1).sum() / n + ridge / 2 * theta @ theta

    def L0(theta):
        return optax.sigmoid_binary_cross_entropy(X0 @ theta, y0).sum() / n

    print(f"\nridge {ridge:g}")
    print(jbias.certify(L1, L0, np.zeros(data.X.shape[1])))
