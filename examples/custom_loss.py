"""Write a loss in plain NumPy, check its gradient, and train with it.

The network predicts a mean and a spread, for made-up data whose noise grows from left to right.
"""

import numpy as np

import autograd_lite as ag
import nn


def gaussian_loss(prediction, target):
    """Minus the log-likelihood. The two outputs are the mean and the log of the deviation."""
    mean, log_deviation = prediction[:, 0], prediction[:, 1]
    return np.mean(log_deviation + 0.5 * np.square((target - mean) * np.exp(-log_deviation)))


def main(rows=4096, epochs=60):
    rng = np.random.default_rng(0)
    x = rng.uniform(-1, 1, (rows, 1))
    y = np.sin(3 * x[:, 0]) + (0.3 + 0.25 * x[:, 0]) * rng.normal(size=rows)
    ag.random.seed(0)
    model = nn.MLP([1, 32, 2], activation="tanh")

    ag.gradcheck(gaussian_loss, rng.normal(size=(5, 2)), y[:5], order=2)
    ag.gradcheck(lambda: gaussian_loss(model(x[:5]), y[:5]), parameters=model.parameters())
    print("The gradients agree with finite differences.")

    optimizer = nn.optim.Adam(model.parameters(), lr=0.01)
    nn.fit(model, x, y, loss=gaussian_loss, optimizer=optimizer, epochs=epochs, batch_size=128)
    left, right = np.exp(nn.predict(model, [[-0.8], [0.8]])[:, 1])
    print(f"deviation at x = -0.8: {left:.2f} (truly 0.10), at x = 0.8: {right:.2f} (truly 0.50)")
    return left, right


if __name__ == "__main__":
    main()
