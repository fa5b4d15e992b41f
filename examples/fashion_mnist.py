"""Train a 784-256-128-10 network on Fashion-MNIST (H. Xiao, K. Rasul and R. Vollgraf, Zalando).

The four idx.gz files come from Debian's dataset-fashion-mnist package, or from a given folder.
"""

import argparse
import gzip
import math
import time
from pathlib import Path

import numpy as np

import autograd_lite as ag
import nn

DEBIAN_FOLDER = Path("/usr/share/datasets/fashion-mnist")


def read(folder, part):
    """Images of shape (rows, 784), from 0 to 1, and their labels."""
    if not (folder / f"{part}-images-idx3-ubyte.gz").exists():
        raise SystemExit(f"No data in {folder}. Install dataset-fashion-mnist, or name a folder.")
    with gzip.open(folder / f"{part}-images-idx3-ubyte.gz") as file:
        images = np.frombuffer(file.read(), np.uint8, offset=16).reshape(-1, 784)
    with gzip.open(folder / f"{part}-labels-idx1-ubyte.gz") as file:
        labels = np.frombuffer(file.read(), np.uint8, offset=8)
    return images / np.float32(255), labels


def main(folder=DEBIAN_FOLDER, epochs=15, seed=0):
    (x_train, y_train), (x_test, y_test) = read(folder, "train"), read(folder, "t10k")

    ag.random.seed(seed)
    model, start = nn.MLP([784, 256, 128, 10]), time.perf_counter()
    nn.fit(
        model,
        x_train,
        y_train,
        loss=nn.losses.cross_entropy,
        optimizer=nn.optim.Adam(model.parameters()),
        schedule=nn.schedules.cosine(1e-3, steps=epochs * math.ceil(len(x_train) / 128)),
        epochs=epochs,
        batch_size=128,
    )
    print(f"{epochs} epochs in {time.perf_counter() - start:.1f} s, compiling included")
    accuracy = nn.metrics.accuracy(nn.predict(model, x_test), y_test)
    print(f"test accuracy {accuracy:.2%}")
    return accuracy


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path, nargs="?", default=DEBIAN_FOLDER)
    parser.add_argument("--epochs", type=int, default=15)
    parser.add_argument("--seed", type=int, default=0)
    main(**vars(parser.parse_args()))
