"""A 2-3-1 sigmoid network learns one sample, and shows every number of backpropagation."""

import numpy as np

import autograd_lite as ag
import nn


def main(iterations=200, show_every=100):
    ag.random.seed(0)
    model = nn.MLP(
        [2, 3, 1],
        activation="sigmoid",
        output_activation="sigmoid",
        bias="scalar",
        init="small_uniform",
        bias_init="small_uniform",
        dtype=np.float64,
    )
    optimizer = nn.optim.SGD(model.parameters(), lr=0.1)
    x, target = np.array([[0.0, 1.0]]), np.array([[1.0]])

    for iteration in range(iterations + 1):
        if iteration % show_every == 0:
            print(f"--- after {iteration} iterations")
            print(nn.explain(model, nn.losses.squared_error, x, target))
        if iteration < iterations:
            optimizer.zero_grad()
            nn.losses.squared_error(model(x), target).backward()
            optimizer.step()
    return model(x).item()


if __name__ == "__main__":
    main()
