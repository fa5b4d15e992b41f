"""A recurrent network learns to add up the two marked numbers in a long sequence.

`nn.GRU` steps through time with `ag.scan`, so the whole training step is native code, and takes
no longer to compile for a longer sequence.
"""

import numpy as np

import autograd_lite as ag
import nn


class Adder(nn.Module):
    def __init__(self, width):
        self.memory = nn.GRU(2, width)
        self.readout = nn.Linear(width, 1)

    def forward(self, x):
        _, last = self.memory(x)
        return self.readout(last[0])[:, 0]


def examples(generator, rows, length):
    numbers = generator.random((rows, length), np.float32)
    marks = generator.permuted(np.tile(np.arange(length) < 2, (rows, 1)), axis=1)
    return np.stack([numbers, marks], -1), np.sum(numbers * marks, axis=1)


def main(length=50, updates=1500):
    ag.random.seed(0)
    generator, model = np.random.default_rng(0), Adder(32)
    optimizer = nn.optim.Adam(model.parameters(), lr=0.01)

    @ag.jit(strict=True)
    def update(x, y):
        optimizer.zero_grad()
        loss = np.mean(np.square(model(x) - y))
        loss.backward()
        optimizer.step()
        return loss

    for number in range(updates):
        loss = update(*examples(generator, 32, length))
        if number % (updates // 5) == 0:
            print(f"update {number:4}: loss {loss.item():.4f}")
    x, y = examples(generator, 1000, length)
    error = float(np.mean(np.square(nn.predict(model, x) - y)))
    print(f"squared error on new sequences: {error:.4f}; always guessing 1 gives {y.var():.4f}")
    return error


if __name__ == "__main__":
    main()
