"""Train a network on handwritten digits with a compiled step, and print its test accuracy.

The data is scikit-learn's copy of "Optical Recognition of Handwritten Digits" (E. Alpaydin and
C. Kaynak, UCI Machine Learning Repository).
"""

import argparse
import time

import numpy as np
from sklearn.datasets import load_digits
from sklearn.model_selection import train_test_split

import autograd_lite as ag
import nn


def main(epochs=60, seed=0):
    x, y = load_digits(return_X_y=True)
    x = (x / 16).astype(np.float32)
    x_train, x_test, y_train, y_test = train_test_split(
        x, y, test_size=0.25, stratify=y, random_state=0
    )

    ag.random.seed(seed)
    model = nn.MLP([64, 128, 128, 10], dropout=0.2)
    optimizer = nn.optim.AdamW(model.parameters())
    schedule = nn.schedules.cosine(5e-3, steps=epochs)

    @ag.jit(strict=True)  # strict: raise rather than run uncompiled
    def step(x, y):
        optimizer.zero_grad()
        loss = nn.losses.cross_entropy(model(x), y, label_smoothing=0.1)
        loss.backward()
        optimizer.step()
        return loss

    rng, start = np.random.default_rng(seed), time.perf_counter()
    for epoch in range(epochs):
        optimizer.lr = schedule(epoch)
        batches = np.array_split(rng.permutation(len(x_train)), 30)
        losses = [step(x_train[rows], y_train[rows]).item() for rows in batches]
        if (epoch + 1) % 10 == 0:
            print(f"epoch {epoch + 1:3}  loss {np.mean(losses):.4f}")
    print(f"{optimizer.steps} steps in {time.perf_counter() - start:.2f} s, compiling included")

    accuracy = nn.metrics.accuracy(nn.predict(model, x_test), y_test)
    print(f"test accuracy {accuracy:.2%} on {len(y_test)} held-out digits")
    return accuracy


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--epochs", type=int, default=60)
    parser.add_argument("--seed", type=int, default=0)
    main(**vars(parser.parse_args()))
