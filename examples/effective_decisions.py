"""From a table to a decision: which ridge, stopping time and group weight serve the worst-off group at 150 rows?"""

import numpy as np

from jbias import effective

random = np.random.default_rng(0)
minority = random.random(20_000) < 0.15
X = random.normal(size=(20_000, 30))
X[~minority, 20:] *= 0.2  # the last 10 features hardly vary in the majority
y = X @ random.normal(size=30) / 5 + 0.3 * random.normal(size=20_000)

fit = effective.estimate(X, y, np.where(minority, "minority", "majority"))
print(fit)
setting = fit.setting(n=150)
print(effective.tune(**setting, over="ridge"))
print(effective.tune(**setting, over="weight", ridge=0.1))
print(effective.catch_up(**setting, level=0.25))
