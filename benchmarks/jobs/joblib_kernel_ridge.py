"""Cross-validation of a kernel model through joblib. The data is under 1 MB, and each fit builds a square of it."""

import joblib
import numpy as np
from scipy import linalg, spatial
from sklearn import kernel_ridge, model_selection

SHAPE = {"memory": "750MB", "threads": 4, "count": 2}
HELD_OUT = True
ROWS, FOLDS, GAMMA = 3600, 16, 0.1
EXPECTED = 0.1248008


def samples():
    chance = np.random.default_rng(22)
    x = chance.normal(size=(ROWS, 8))
    return x, np.sin(x[:, 0]) * x[:, 1] + chance.normal(scale=0.3, size=ROWS)


def job(client):
    model = kernel_ridge.KernelRidge(alpha=1, kernel="rbf", gamma=GAMMA)
    with joblib.parallel_config("dask", client=client):
        scores = model_selection.cross_val_score(
            model, *samples(), scoring="neg_mean_squared_error", cv=FOLDS, n_jobs=-1, error_score="raise"
        )
    return round(float(-scores.mean()), 7)


def reference():
    """Every fold's residuals follow from one inverse, without fitting again."""
    x, y = samples()
    inverse = linalg.inv(np.exp(-GAMMA * spatial.distance.cdist(x, x, "sqeuclidean")) + np.eye(ROWS))
    duals, folds = inverse @ y, np.split(np.arange(ROWS), FOLDS)
    residuals = [linalg.solve(inverse[np.ix_(fold, fold)], duals[fold]) for fold in folds]
    return round(float(np.mean(np.square(residuals))), 7)
