"""Regression on a real table, with early stopping, beside least squares as a baseline.

The data is scikit-learn's copy of the diabetes study in Efron, Hastie, Johnstone and Tibshirani,
"Least Angle Regression": ten measurements of 442 patients, and their disease a year later.
"""

import numpy as np
from sklearn.datasets import load_diabetes
from sklearn.linear_model import LinearRegression
from sklearn.metrics import r2_score

import autograd_lite as ag
import nn


def main(epochs=500):
    x, y = load_diabetes(return_X_y=True, scaled=False)
    train, validation, test = np.split(np.random.default_rng(0).permutation(len(x)), [288, 352])
    x = (x - x[train].mean(0)) / x[train].std(0)
    y = (y - y[train].mean()) / y[train].std()

    ag.random.seed(0)
    model = nn.MLP([10, 32, 1], activation="silu", dropout=0.2)
    history = nn.fit(
        model,
        x[train],
        y[train],
        loss=nn.losses.huber,
        optimizer=nn.optim.AdamW(model.parameters(), lr=3e-3, weight_decay=0.5),
        epochs=epochs,
        validation=(x[validation], y[validation]),
        patience=30,
    )
    print(
        f"stopped after {history.epochs} epochs, on the weights of epoch {history.best_epoch + 1}"
    )

    score = r2_score(y[test], nn.predict(model, x[test]))
    baseline = LinearRegression().fit(x[train], y[train]).score(x[test], y[test])
    print(f"test R²: network {score:.3f}, least squares {baseline:.3f}")
    return score, baseline


if __name__ == "__main__":
    main()
