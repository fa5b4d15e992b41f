import os
import pickle
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest

import nn
from nn import distributed

MPIEXEC = [Path(sys.executable).with_name("mpiexec"), "-launcher", "fork", "-hosts", "127.0.0.1"]
PRELUDE = """
import functools, os, pickle, sys, warnings
import numpy as np, autograd_lite as ag, nn
from nn import distributed
warnings.simplefilter("error")
"""


def run(folder, script, ranks=2):
    (folder / "train.py").write_text(PRELUDE + script)
    command = [*MPIEXEC, "-n", str(ranks)] if ranks else []
    # mpiexec ends its own ranks on a timeout, so a hang leaves no process behind.
    environment = {**os.environ, "MPIEXEC_TIMEOUT": "60"}
    return subprocess.run(
        [*command, sys.executable, "train.py"],
        cwd=folder,
        env=environment,
        stdin=subprocess.DEVNULL,
        capture_output=True,
        text=True,
    )


def results(folder, script, ranks=2):
    script += "\nwith open(f'{distributed.rank()}.pickle', 'wb') as f: pickle.dump(result, f)"
    finished = run(folder, script, ranks)
    assert (finished.returncode, finished.stderr) == (0, ""), finished.stderr
    return [pickle.loads((folder / f"{r}.pickle").read_bytes()) for r in range(ranks or 1)]


SETUP = """
def setup(seed, reduction):
    ag.random.seed(seed)
    model = nn.MLP([4, 6, 5, 3], "tanh", dtype=np.float64)
    model[2].freeze()
    model.unused = nn.Parameter([1.0])
    optimizer = nn.optim.SGD(model.parameters(), 0.1 + seed, momentum=0.9, weight_decay=0.01)
    return model, functools.partial(nn.losses.cross_entropy, reduction=reduction), optimizer

random = np.random.default_rng(0)
# Uneven shards often enough to be compiled, then even ones, then an empty one.
batches = [(random.normal(size=(n, 4)), random.integers(3, size=n)) for n in [7] * 5 + [8, 1, 7]]
"""


@pytest.mark.parametrize(("ranks", "reduction"), [(2, "mean"), (2, "sum"), (None, "mean")])
def test_ranks_match_one_process(tmp_path, ranks, reduction):
    script = f"""
model, loss, optimizer = setup(distributed.rank(), {reduction!r})
step = distributed.training_step(model, loss, optimizer, {reduction!r})
losses = []
for x, y in batches:
    losses.append(step(*distributed.shard(x, y)))
    optimizer.lr *= 0.9
result = losses, model.state_dict()
"""
    found = results(tmp_path, SETUP + script, ranks)

    scope = {}
    exec("import functools, nn, numpy as np, autograd_lite as ag" + SETUP, scope)
    model, loss, optimizer = scope["setup"](0, reduction)
    expected = []
    for x, y in scope["batches"]:
        optimizer.zero_grad()
        value = loss(model(x), y)
        value.backward()
        optimizer.step()
        optimizer.lr *= 0.9
        expected.append(value.item())
    for losses, state in found:
        np.testing.assert_allclose(losses, expected, rtol=1e-11)
        for name, values in model.state_dict().items():
            np.testing.assert_allclose(state[name], values, rtol=1e-10, atol=1e-13)
            np.testing.assert_array_equal(state[name], found[0][1][name])


def test_ranks_drop_different_units_but_keep_one_generator(tmp_path):
    script = """
model = nn.Sequential(nn.Dropout(0.5), nn.Linear(200, 1))
ag.random.seed(0)  # whose state is 0, and hashes to 0
step = distributed.training_step(model, lambda z, y: z.mean(), nn.optim.SGD(model.parameters()))
gradients = []
for _ in range(4):
    step(np.ones((1, 200)), [0])
    gradients.append(model[1].weight.grad.numpy())
result = gradients, ag.random.get_state(), distributed.shard(list(range(5)))
"""
    (gradients, state, rows), (_, other_state, other_rows) = results(tmp_path, script)
    for gradient in gradients:  # 1 is a unit that only one rank kept
        assert set(gradient.flat) == {0, 1, 2}
    assert len({gradient.tobytes() for gradient in gradients}) == 4
    assert state == other_state
    assert (rows, other_rows) == ([0, 1], [2, 3, 4])


FAILING = """
def fail(when):
    global width, label
    if when == {when!r} and os.environ["PMI_RANK"] == "1":
        {how}
width, label = 3, 0
fail("start")
model = nn.MLP([2, width])
step = distributed.training_step(model, nn.losses.cross_entropy, nn.optim.SGD(model.parameters()))
for number in range(3):
    fail(number)
    step(np.ones((2, 2)), [0, label])
print("finished")
"""


@pytest.mark.parametrize(
    ("when", "how", "message"),
    [
        ("start", "raise OSError('no data')", "no data"),
        ("start", "width = 4", "Every rank must build the same model"),
        (1, "label = 3", "label 3 is out of range"),
        (1, "sys.exit(3)", "Rank 1 has exited"),
        (0, "sys.exit()", "Rank 1 has exited"),
        (1, "os._exit(3)", ""),
    ],
)
def test_a_failing_rank_ends_the_job(tmp_path, when, how, message):
    finished = run(tmp_path, FAILING.format(when=when, how=how))
    output = finished.stdout + finished.stderr
    assert finished.returncode != 0
    assert message in output
    assert "finished" not in output
    assert "timed out" not in output.lower()


def test_bad_arguments_are_refused():
    with pytest.raises(ValueError, match=r"equal numbers of rows, not \[3, 2\]"):
        distributed.shard(np.ones(3), np.ones(2))
    model = nn.Linear(1, 1)
    with pytest.raises(ValueError, match="'mean' or 'sum', not 'none'"):
        distributed.training_step(model, nn.losses.mse, nn.optim.SGD(model.parameters()), "none")


def test_a_missing_extra_says_how_to_get_it():
    code = "import sys; sys.modules['mpi4py'] = None; import nn; nn.distributed"
    finished = subprocess.run([sys.executable, "-c", code], capture_output=True, text=True)
    assert 'pip install ".[mpi]"' in finished.stderr
