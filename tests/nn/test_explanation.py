import numpy as np
from numpy.testing import assert_allclose

import autograd_lite as ag
import nn

X = np.random.default_rng(0).normal(size=(20, 2))


def test_dead_and_saturated_units_are_found():
    for activation, dead, saturated in [("relu", [1], []), ("tanh", [], [1, 2])]:
        model = nn.MLP([2, 3, 1], activation)
        model[0].bias.assign([0.0, -9.0, 9.0])
        report = nn.explain(model, nn.losses.mse, X, X[:, 0])
        assert (report.layers[0].dead, report.layers[0].saturated) == (dead, saturated)
        assert ("1 of 3 units dead" if dead else "2 of 3 units saturated") in str(report)
        assert f"norm {np.linalg.norm(report.layers[0].delta):.4g}" in str(report)


def test_it_leaves_everything_as_it_was(assert_same_state):
    model = nn.Sequential(nn.Linear(2, 3), nn.BatchNorm(3), nn.Dropout(), nn.Linear(3, 1).freeze())
    model[0].bias.grad = [1.0, 2.0, 3.0]
    before, generator = model.state_dict(), ag.random.get_state()
    report = nn.explain(model, nn.losses.mse, X, X[:, 0])
    assert report.layers[2].gradients == {"weight": None, "bias": None}
    assert_same_state(model, before)
    assert ag.random.get_state() == generator and "forward" not in vars(model[0])
    assert model[0].bias.grad.tolist() == [1, 2, 3] and model[0].weight.grad is None


def test_integer_features_have_a_gradient():
    model = nn.MLP([2, 3, 1], "tanh")
    reports = [nn.explain(model, nn.losses.mse, x, 1) for x in ([0, 1], [0.0, 1.0])]
    assert reports[0].grad_x.tolist() == reports[1].grad_x.tolist() != [0, 0]


def test_any_module_is_explained():
    class Scaled(nn.Module):
        def __init__(self):
            self.head, self.table = nn.Linear(2, 1), nn.Embedding(3, 2)
            self.scale = nn.Parameter(2.0)

        def forward(self, indices):
            return self.scale * self.head(np.sin(self.table(indices)))

    report = nn.explain(Scaled(), nn.losses.mse, [0, 2], [1, 0])
    table, head = report.layers
    assert (table.name, head.name, report.grad_x) == ("table", "head", None)
    assert_allclose(table.delta, table.grad_a * np.cos(table.z), rtol=1e-5)
    assert_allclose(head.a, 2 * head.z)
    assert "∂J/∂scale" in str(report)


def test_a_layer_that_starts_from_its_first_batch_is_left_unstarted():
    class Centred(nn.Module):
        def __init__(self):
            self.centre, self.is_ready = nn.Parameter(np.zeros(2)), False

        def forward(self, x):
            if not self.is_ready:
                self.centre.assign(x.mean(0))
                self.is_ready = True
            return x - self.centre

    model, x = Centred(), np.arange(8.0).reshape(4, 2)
    nn.explain(model, nn.losses.mse, x, x)
    assert not model.is_ready and not model.centre.any()


def test_forward_may_write_to_its_input():
    def doubled(x):
        x *= 2
        return x

    model = nn.Sequential(doubled, nn.Linear(2, 1, dtype=float))
    report = nn.explain(model, nn.losses.mse, X, X[:, 0])
    assert_allclose(report.grad_x, 2 * report.layers[0].delta @ model[1].weight.numpy())
