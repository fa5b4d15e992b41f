"""Either library's MLPClassifier on sparse text, and on a stream."""

import importlib
import itertools
import warnings

import numpy as np
import scipy.sparse
from sklearn.datasets import load_digits
from sklearn.exceptions import ConvergenceWarning
from sklearn.feature_extraction.text import TfidfTransformer

from ..trial import timed


def documents(rows=4000, words=20_000, topics=10):
    """TF-IDF of made-up texts, of very unequal lengths, whose words follow Zipf's law."""
    random = np.random.default_rng(0)
    labels, lengths = random.integers(topics, size=rows), random.lognormal(4.7, 0.8, rows)
    owners = np.repeat(np.arange(rows), lengths.astype(int) + 1)
    ranks = (words ** random.random(len(owners))).astype(int)
    chosen = (ranks + (ranks > 50) * 97 * labels[owners]) % words
    counts = scipy.sparse.csr_matrix((np.ones(len(owners)), (owners, chosen)), (rows, words))
    return TfidfTransformer().fit_transform(counts), labels


def sparse(module, epochs=15):
    warnings.simplefilter("ignore", ConvergenceWarning)
    kind, (x, y) = importlib.import_module(module).MLPClassifier, documents()

    def fit():
        return kind(max_iter=epochs, random_state=0).fit(x, y)

    return timed(fit, [fit().loss_curve_])


def partial_fit(module):
    x, y = load_digits(return_X_y=True)
    model = importlib.import_module(module).MLPClassifier(random_state=0)
    model.partial_fit(x[:200] / 16, y[:200], classes=np.arange(10))
    batches = itertools.cycle([(x[i : i + 200] / 16, y[i : i + 200]) for i in range(0, 1600, 200)])

    def call():
        return model.partial_fit(*next(batches)).loss_

    return timed(call, [[call() for _ in range(100)]])
