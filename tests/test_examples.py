import gzip
import runpy
from pathlib import Path

import numpy as np
import pytest

EXAMPLES = Path(__file__).parent.parent / "examples"


def main_of(name):
    return runpy.run_path(str(EXAMPLES / f"{name}.py"))["main"]


def test_every_example_is_tested():
    for path in EXAMPLES.glob("*.py"):
        assert f"test_{path.stem}" in globals()


def test_digits(capsys):
    assert main_of("digits")() >= 0.97
    assert "test accuracy" in capsys.readouterr().out


def test_worked_network(capsys):
    assert 0.85 < main_of("worked_network")() < 1
    assert capsys.readouterr().out.count("∂J/∂a") == 6


def write_images(folder):
    rng = np.random.default_rng(0)
    patterns = rng.integers(128, size=(10, 784))
    for part, rows in {"train": 512, "t10k": 100}.items():  # made-up images, in the real format
        labels = rng.integers(10, size=rows)
        images = patterns[labels] + rng.integers(128, size=(rows, 784))
        for name, header, values in [("images-idx3", 16, images), ("labels-idx1", 8, labels)]:
            contents = bytes(header) + values.astype(np.uint8).tobytes()
            (folder / f"{part}-{name}-ubyte.gz").write_bytes(gzip.compress(contents, 1))


def test_fashion_mnist(tmp_path):
    with pytest.raises(SystemExit, match="dataset-fashion-mnist"):
        main_of("fashion_mnist")(tmp_path)
    write_images(tmp_path)
    assert main_of("fashion_mnist")(tmp_path, epochs=8) > 0.95


def test_fashion_cnn(tmp_path, monkeypatch):
    monkeypatch.syspath_prepend(EXAMPLES)
    write_images(tmp_path)
    assert main_of("fashion_cnn")(tmp_path, epochs=10) > 0.9


def test_tabular(tmp_path):
    accuracy, without_categories = main_of("tabular")(rows=3000, folder=tmp_path)
    assert accuracy > without_categories + 0.15


def test_custom_loss():
    assert main_of("custom_loss")(rows=2048, epochs=40) == pytest.approx((0.1, 0.5), rel=0.3)


def test_regression():
    score, baseline = main_of("regression")(epochs=100)
    assert score > baseline - 0.05 > 0.2


def test_physics_informed():
    assert main_of("physics_informed")(points=128, adam_steps=100, lbfgs_iterations=100) < 0.01


def test_phase_retrieval():
    assert main_of("phase_retrieval")(side=16) < 1e-4


def test_predator_prey():
    assert main_of("predator_prey")() == pytest.approx([1.1, 0.4, 0.1, 0.4], rel=0.02)


def test_recurrent_network():
    assert main_of("recurrent_network")(length=20, updates=600) < 0.01


def test_negative_binomial():
    estimates, errors, truth = main_of("negative_binomial")()
    assert (abs(estimates - truth) < 3 * errors).all() and (errors < 0.08).all()


def test_gaussian_process():
    lengths, noise, error = main_of("gaussian_process")(points=80)
    assert lengths[1] > 10 * lengths[0] and noise == pytest.approx(0.1, rel=0.2) and error < 0.08
