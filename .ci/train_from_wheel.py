"""Train a compiled network with nothing but the installed wheel and its dependencies."""

import sys

import numpy as np

import autograd_lite as ag
import nn

assert ag.__file__.startswith(sys.prefix), ag.__file__
ag.random.seed(0)
x = np.random.default_rng(0).normal(size=(200, 2))
y = (x[:, 0] * x[:, 1] > 0).astype(int)
model = nn.MLP([2, 32, 2])
optimizer = nn.optim.Adam(model.parameters(), lr=0.02)


@ag.jit(strict=True)
def step(x, y):
    optimizer.zero_grad()
    nn.losses.cross_entropy(model(x), y).backward()
    optimizer.step()


for _ in range(200):
    step(x, y)
assert "Runs in NumPy: nothing" in step.explain()
accuracy = nn.metrics.accuracy(nn.predict(model, x), y)
assert accuracy > 0.95, accuracy
print(f"The wheel trained a network to {accuracy:.0%} on native code.")
