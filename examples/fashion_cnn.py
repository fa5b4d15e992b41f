"""Train a small convolutional network on Fashion-MNIST, read as in fashion_mnist.py."""

import argparse
import math
import time
from pathlib import Path

from fashion_mnist import DEBIAN_FOLDER, read

import autograd_lite as ag
import nn


def main(folder=DEBIAN_FOLDER, epochs=10, seed=0):
    (x_train, y_train), (x_test, y_test) = read(folder, "train"), read(folder, "t10k")

    ag.random.seed(seed)
    model = nn.Sequential(
        *[nn.Conv2d(1, 16, 3, padding=1, init="he"), nn.MaxPool2d(2), nn.ReLU()],
        *[nn.Conv2d(16, 32, 3, padding=1, init="he"), nn.MaxPool2d(2), nn.ReLU()],
        *[nn.Flatten(), nn.Dropout(0.25), nn.MLP([32 * 7 * 7, 128, 10], dropout=0.25)],
    )
    start = time.perf_counter()
    nn.fit(
        model,
        x_train.reshape(-1, 1, 28, 28),
        y_train,
        loss=nn.losses.cross_entropy,
        optimizer=nn.optim.Adam(model.parameters()),
        schedule=nn.schedules.cosine(3e-3, steps=epochs * math.ceil(len(x_train) / 64)),
        epochs=epochs,
        batch_size=64,
    )
    print(f"{epochs} epochs in {time.perf_counter() - start:.1f} s, compiling included")
    accuracy = nn.metrics.accuracy(nn.predict(model, x_test.reshape(-1, 1, 28, 28)), y_test)
    print(f"test accuracy {accuracy:.2%}")
    return accuracy


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path, nargs="?", default=DEBIAN_FOLDER)
    parser.add_argument("--epochs", type=int, default=10)
    parser.add_argument("--seed", type=int, default=0)
    main(**vars(parser.parse_args()))
