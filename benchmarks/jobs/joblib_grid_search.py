"""scikit-learn's grid search through joblib. The data is 11 MB, and each fit expands it into all products of two."""

import joblib
import numpy as np
from sklearn import linear_model, model_selection, pipeline, preprocessing

SHAPE = {"memory": "750MB", "threads": 4, "count": 2}
ROWS, FEATURES, FOLDS = 70_000, 20, 5
ALPHAS = [0.1, 1, 10, 100, 1000, 10_000]
EXPECTED = [1.002377, 1.002377, 1.002376, 1.002369, 1.002856, 1.047599]


def samples():
    chance = np.random.default_rng(21)
    x = chance.normal(size=(ROWS, FEATURES))
    return x, x[:, 0] * x[:, 1] + x[:, 2] + chance.normal(size=ROWS)


def job(client):
    model = pipeline.make_pipeline(preprocessing.PolynomialFeatures(2, include_bias=False), linear_model.Ridge())
    search = model_selection.GridSearchCV(
        model,
        {"ridge__alpha": ALPHAS},
        scoring="neg_mean_squared_error",
        cv=FOLDS,
        n_jobs=-1,
        refit=False,
        error_score="raise",
    )
    with joblib.parallel_config("dask", client=client):
        search.fit(*samples())
    return (-search.cv_results_["mean_test_score"]).round(6).tolist()


def reference():
    x, y = samples()
    first, second = np.triu_indices(FEATURES)
    terms, errors = np.hstack([x, x[:, first] * x[:, second]]), []
    for fold in np.split(np.arange(ROWS), FOLDS):
        known, answers = np.delete(terms, fold, 0), np.delete(y, fold)
        known -= (centre := known.mean(0))
        gram, moments = known.T @ known, known.T @ answers
        weights = np.array([np.linalg.solve(gram + alpha * np.eye(len(gram)), moments) for alpha in ALPHAS])
        errors.append(((weights @ (terms[fold] - centre).T + answers.mean() - y[fold]) ** 2).mean(1))
    return np.mean(errors, axis=0).round(6).tolist()
