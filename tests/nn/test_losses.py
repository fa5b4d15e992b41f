import numpy as np
import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from numpy.testing import assert_allclose

import autograd_lite as ag
import nn
from nn import losses

bce = losses.binary_cross_entropy_with_logits
ELEMENTWISE = [losses.squared_error, losses.mse, losses.mae, losses.huber, losses.quantile]
ELEMENTWISE += [losses.hinge, bce]
ALL = [*ELEMENTWISE, losses.cross_entropy, losses.kl_divergence]


def problem(loss, rows=4, width=3, seed=0):
    rng = np.random.default_rng(seed)
    target = rng.dirichlet(np.ones(width), rows)
    return 2 * rng.normal(size=(rows, width)), target.round() if loss is losses.hinge else target


def test_values_are_pytorchs(pytorch):
    for case in pytorch["losses"]:
        value = getattr(losses, case["name"])(case["prediction"], case["target"], **case["options"])
        assert_allclose(value.item(), case["value"], rtol=1e-12, err_msg=str(case))


def test_values_by_hand():
    assert losses.hinge([0.5, 2.0, 0.5, -3.0], [1, 1, -1, 0], "none").tolist() == [0.5, 0, 1.5, 0]
    assert losses.quantile([0.0, 0.0], [4, -4], "none", q=0.75).tolist() == [3, 1]
    assert losses.squared_error([[1, 2], [3, 0]], np.zeros((2, 2)), "none").tolist() == [2.5, 4.5]
    assert bce([1.0], [1], label_smoothing=0.2).item() == pytest.approx(bce([1.0], [0.9]).item())
    assert bce([1.0], [1], pos_weight=3).item() == pytest.approx(3 * np.log1p(np.exp(-1)))


@pytest.mark.parametrize("loss", ALL)
@settings(max_examples=settings().max_examples // 2)
@given(
    rows=st.integers(1, 4),
    width=st.integers(1, 3),
    seed=st.integers(0, 1000),
    reduction=st.sampled_from(["mean", "sum", "none"]),
    weighted=st.booleans(),
)
def test_gradients_match_finite_differences(loss, rows, width, seed, reduction, weighted):
    prediction, target = problem(loss, rows, width, seed)
    weights = np.arange(1.0, rows + 1) if weighted else None
    if loss is losses.cross_entropy and seed % 2:
        target = target.argmax(1)
    ag.gradcheck(lambda p: loss(p, target, reduction, sample_weight=weights), prediction, order=2)


@pytest.mark.parametrize("loss", [loss for loss in ALL if loss is not losses.hinge])
def test_targets_have_gradients_too(loss):
    ag.gradcheck(loss, *problem(loss))


@pytest.mark.parametrize("loss", ALL)
def test_reductions_and_weights_work_over_samples(loss):
    prediction, target = problem(loss)
    each = loss(prediction, target, "none").numpy()
    assert each.shape == (4,)
    assert_allclose(loss(prediction, target).item(), each.mean())
    assert_allclose(loss(prediction, target, "sum").item(), each.sum())
    repeated = [0, 0, 0, 2, 3]
    weighted = loss(prediction, target, sample_weight=[3, 0, 1, 1])
    assert_allclose(weighted.item(), loss(prediction[repeated], target[repeated]).item())
    assert loss(prediction, target, sample_weight=np.zeros(4)).item() == 0
    assert loss(prediction.astype(np.float32), target, sample_weight=np.ones(4)).dtype == np.float32
    for options, message in [
        ({"reduction": "avg"}, "'avg'"),
        ({"sample_weight": [1, 2]}, r"\(2,\).*\(4,\)"),
        ({"sample_weight": [1, -2, 1, 1]}, "-2"),
    ]:
        with pytest.raises(ValueError, match=message):
            loss(prediction, target, **options)


def test_every_loss_compiles():
    def each(prediction, target, weights):
        values = [loss(prediction, target) for loss in ALL]
        values += [loss(prediction, target, sample_weight=weights) for loss in ALL]
        return sum(values), values

    eager = ag.grad(lambda *args: each(*args)[0])
    compiled = ag.jit(lambda *args: (eager(*args), each(*args)[1]), strict=True)
    for seed in range(6):
        args = problem(None, seed=seed)[0], np.eye(3)[[0, 2, seed % 3, 1]], np.arange(4.0)
        gradient, values = compiled(*args)
        assert_allclose(gradient, eager(*args), rtol=1e-11, atol=1e-14)
        assert_allclose([v.item() for v in values], [v.item() for v in each(*args)[1]], rtol=1e-12)


@pytest.mark.parametrize("loss", ELEMENTWISE)
def test_a_column_meets_a_vector_row_by_row(loss):
    prediction, target = np.array([0.3, -1.0, 2.0]), np.array([1.0, 0.0, 0.0])
    expected = loss(prediction, target, "none").numpy()
    assert_allclose(loss(prediction[:, None], target, "none").numpy(), expected)
    assert_allclose(loss(prediction, target[:, None], "none").numpy(), expected)


@pytest.mark.parametrize("loss", ALL)
@pytest.mark.parametrize(
    "shapes", [((3, 2), (2,)), ((3, 1), (1, 3)), ((3, 2), (3, 4)), ((3, 2), ())]
)
def test_any_other_mismatch_names_both_shapes(loss, shapes):
    with pytest.raises(ValueError) as caught:
        loss(*map(np.zeros, shapes))
    assert all(str(shape) in str(caught.value) for shape in shapes)


def test_labels_come_in_many_forms():
    logits, labels = problem(None)[0], np.array([2, 0, 1, 1])
    expected = losses.cross_entropy(logits, np.eye(3)[labels]).item()
    forms = [labels.tolist(), labels.astype(np.uint8), labels * 1.0, labels[:, None]]
    for form in [*forms, ag.tensor(labels), np.eye(3, dtype=int)[labels], np.eye(3)[labels] > 0]:
        assert_allclose(losses.cross_entropy(logits, form).item(), expected)
    assert_allclose(losses.cross_entropy(logits.reshape(2, 2, 3), labels.reshape(2, 2)), expected)
    with pytest.raises(ValueError, match="adds up to 2"):
        losses.cross_entropy(logits[:1], [[1, 1, 0]])


@pytest.mark.parametrize("target", [[0, 1], [[0], [1]], [[0.0], [1.0]]])
def test_one_logit_leads_to_the_binary_loss(target):
    with pytest.raises(ValueError, match="binary_cross_entropy_with_logits"):
        losses.cross_entropy(np.zeros((2, 1)), target)


@pytest.mark.parametrize("label", [-1, 3, 0.5])
def test_a_bad_label_on_a_late_call_leaves_the_parameters(mode, label, assert_same_state):
    model = nn.Linear(2, 3)
    optimizer = nn.optim.SGD(model.parameters(), lr=0.1)

    @mode
    def step(labels):
        optimizer.zero_grad()
        losses.cross_entropy(model(np.ones((2, 2))), labels).backward()
        optimizer.step()

    for _ in range(5):
        step(np.array([0, 2], type(label)))
    before = model.state_dict()
    with pytest.raises(ValueError, match=f"label {label} .* from 0 to 2"):
        step(np.array([0, label]))
    assert_same_state(model, before)


@pytest.mark.parametrize(
    ("loss", "x", "target", "value", "gradient"),
    [
        (losses.cross_entropy, [[2, -np.inf, 2]], [0], np.log(2), [[-0.5, 0, 0.5]]),
        (losses.cross_entropy, [[2, -np.inf, 2]], [[1, 0, 0]], np.log(2), [[-0.5, 0, 0.5]]),
        (losses.kl_divergence, [[2, -np.inf, 2]], [[1, 0, 0]], np.log(2), [[-0.5, 0, 0.5]]),
        (
            losses.cross_entropy,
            np.full((1, 4), 3e9, "f"),
            [2],
            np.log(4),
            [[0.25, 0.25, -0.75, 0.25]],
        ),
        (bce, [0.0], [0.2], np.log(2), [0.3]),
        (bce, [60.0], [0], 60, [1]),
        (bce, [-800.0, 800.0], [1, 1], 400, [-0.5, 0]),
    ],
)
def test_extreme_logits(mode, loss, x, target, value, gradient):
    function = mode(ag.value_and_grad(loss))
    for _ in range(6):
        found = function(np.array(x), np.array(target))
        assert_allclose(found[0], value, rtol=1e-6)
        assert_allclose(found[1], gradient, rtol=1e-6, atol=1e-300)


def test_binary_cross_entropy_is_smooth_at_zero(mode):
    second = mode(ag.grad(ag.grad(lambda x: bce(x, 0.2))))
    assert [second(np.array(0.0)) for _ in range(6)] == pytest.approx([0.25] * 6)


@pytest.mark.parametrize("loss", [bce, losses.hinge])
def test_binary_labels_are_checked(loss):
    with pytest.raises(ValueError, match="not 2"):
        loss([0.0, 0.0], [1, 2])


@pytest.mark.parametrize(
    "loss", [nn.losses.mse, nn.losses.hinge, nn.losses.cross_entropy, nn.metrics.accuracy]
)
def test_a_masked_target_is_refused(loss):
    prediction = np.ones((3, 2 if loss is nn.losses.cross_entropy else 1))
    with pytest.raises((TypeError, ValueError), match="mask"):
        loss(prediction, np.ma.masked_equal([1, 0, 1], 0))


@pytest.mark.parametrize(
    "options", [{}, {"class_weight": [1, 2, 3], "label_smoothing": 0.1}], ids=["plain", "weighted"]
)
@pytest.mark.parametrize("reduction", ["mean", "sum"])
def test_an_ignored_label_is_as_if_its_sample_were_absent(options, reduction, mode):
    logits = np.random.default_rng(0).normal(size=(2, 3, 3))
    labels = np.array([[0, -100, 2], [-100, 1, 1]])
    logits[0, 1], kept = np.nan, labels >= 0

    def loss(z, t, **ignore):
        return nn.losses.cross_entropy(z, t, reduction, **options, **ignore)

    ignoring = mode(ag.value_and_grad(lambda z, t: loss(z, t, ignore_index=-100)))
    value, gradient = [ignoring(logits, labels) for _ in range(4)][-1]
    expected, slopes = ag.value_and_grad(loss)(logits[kept], labels[kept])
    np.testing.assert_allclose([value, *gradient[kept].flat], [expected, *slopes.flat], rtol=1e-12)
    assert not gradient[~kept].any()
    assert ignoring(logits, np.full((2, 3), -100))[0] == 0


def test_accuracy_leaves_out_samples_with_no_label():
    logits = [[1, 0], [1, 0], [0, 1], [0, 1]]
    assert nn.metrics.accuracy(logits, [0, -100, np.nan, 0]) == 0.5
    assert nn.metrics.accuracy(logits, [0, 0, 1, 0], ignore_index=0) == 1


@pytest.mark.parametrize("name", ["mse", "hinge", "cross_entropy", "kl_divergence"])
def test_labels_in_another_order_are_refused(name):
    loss, target = getattr(nn.losses, name), pd.DataFrame(np.eye(3), [5, 6, 7], list("abc"))
    prediction, weights = target * [1, 2, 3], pd.Series([1.0, 2, 4], target.index)
    expected = loss(prediction.to_numpy(), np.eye(3), sample_weight=[1, 2, 4])
    assert loss(prediction, target, sample_weight=weights) == expected
    for other, by_row in [(prediction, weights[::-1]), (prediction[list("cba")], weights)]:
        with pytest.raises(ValueError, match="in another order"):
            loss(other, target, sample_weight=by_row)


def test_pos_weight_must_follow_the_columns():
    target, weights = pd.DataFrame({"b": [1.0], "a": [0.0]}), pd.Series({"b": 3.0, "a": 1.0})
    loss = nn.losses.binary_cross_entropy_with_logits
    assert loss([[0, 0]], target, pos_weight=weights).item() == pytest.approx(2 * np.log(2))
    with pytest.raises(ValueError, match="pos_weight has the labels"):
        loss([[0, 0]], target, pos_weight=weights.sort_index())
