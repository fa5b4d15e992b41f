"""From a DataFrame of numbers and categories to one file, which four threads then serve.

The subscribers are made up. The model is built from nn's own layers, so the file holds its
architecture, and its metadata holds all that it takes to turn a DataFrame into its input.
"""

import tempfile
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import pandas as pd

import autograd_lite as ag
import nn

NUMBERS, CATEGORIES, WIDTH = ["age", "income"], ["town", "plan"], 6


def subscribers(rows):
    rng = np.random.default_rng(0)
    town, plan = rng.integers(30, size=rows), rng.integers(3, size=rows)
    age, income = rng.uniform(18, 80, rows), rng.lognormal(10, 0.4, rows)
    risk = 2 * rng.normal(size=(30, 3))[town, plan] - (age - 49) / 25 - np.log(income) + 10
    return pd.DataFrame(
        {
            "age": age,
            "income": income,
            "town": [f"town {number}" for number in town],
            "plan": np.array(["basic", "plus", "family"])[plan],
            "outcome": np.where(risk + rng.normal(0, 0.5, rows) > 0, "leaves", "stays"),
        }
    )


def inputs(frame, schema):
    """Scaled numbers, and a code for each category. All share one table, with 0 for the unknown."""
    numbers = (frame[NUMBERS] - schema["mean"]) / schema["deviation"]
    codes = [frame[name].map(schema["codes"][name]).fillna(0).astype(int) for name in CATEGORIES]
    return numbers, pd.concat(codes, axis=1)


def train(frame, path):
    values = [(name, value) for name in CATEGORIES for value in frame[name].unique()]
    schema = {
        "mean": frame[NUMBERS].mean().tolist(),
        "deviation": frame[NUMBERS].std().tolist(),
        "codes": {name: {} for name in CATEGORIES},
        "classes": sorted(frame["outcome"].unique()),
    }
    for code, (name, value) in enumerate(values, start=1):
        schema["codes"][name][value] = code
    labels = frame["outcome"].map(schema["classes"].index)

    embedding = nn.Sequential(nn.Embedding(1 + len(values), WIDTH, padding_idx=0), nn.Flatten())
    model = nn.Sequential(
        nn.Concatenate(nn.Identity(), embedding),
        nn.MLP([len(NUMBERS) + WIDTH * len(CATEGORIES), 64, 2], dropout=0.1),
    )
    cut = len(frame) * 9 // 10
    history = nn.fit(
        model,
        inputs(frame[:cut], schema),
        labels[:cut],
        loss=nn.losses.cross_entropy,
        optimizer=nn.optim.Adam(model.parameters(), lr=0.01),
        epochs=100,
        validation=(inputs(frame[cut:], schema), labels[cut:]),
        metrics=[nn.metrics.accuracy],
        monitor="val_accuracy",
        patience=8,
    )
    print(history)
    nn.save(path, model, metadata=schema)


def serve(path, requests):
    """The class of each row of each DataFrame, with nothing to go by but the file."""
    model, schema = nn.load(path), nn.load_metadata(path)

    def answer(frame):
        return np.array(schema["classes"])[nn.predict(model, inputs(frame, schema)).argmax(1)]

    with ThreadPoolExecutor(4) as pool:
        return np.concatenate(list(pool.map(answer, requests)))


def main(rows=20_000, folder=None):
    ag.random.seed(0)
    frame = subscribers(rows)
    known, new = frame[: rows * 4 // 5], frame[rows * 4 // 5 :]
    with tempfile.TemporaryDirectory(dir=folder) as temporary:
        path = Path(temporary, "subscribers.safetensors")
        train(known, path)
        scores = []
        for asked in (new, new.assign(town="elsewhere", plan="trial")):
            answers = serve(path, [asked[start : start + 50] for start in range(0, len(new), 50)])
            scores.append(np.mean(answers == new["outcome"]))
    print(f"test accuracy {scores[0]:.1%}, or {scores[1]:.1%} if every category is a new one")
    return scores


if __name__ == "__main__":
    main()
