"""Shapes and numbers on which autograd engines go wrong. Any NumPy warning fails a test."""

import numpy as np
import pytest
from numpy import inf, nan
from numpy.testing import assert_allclose

import minigrad as mg
from minigrad import Value

from .helpers import differentiate


@pytest.mark.parametrize(
    ("a", "b"), [((3, 1), (1, 4)), ((), (3, 4)), ((4,), (3, 4)), ((0, 1), (4,))]
)
def test_each_gradient_has_the_shape_of_its_input(a, b):
    total, *gradients = differentiate(np.add, np.ones(a), np.ones(b))
    for gradient, shape in zip(gradients, (a, b)):
        assert np.shape(gradient) == shape
        assert np.sum(gradient) == total.size


@pytest.mark.parametrize(
    ("a", "b"),
    [((3,), (3,)), ((3,), (3, 2)), ((2, 3), (3,)), ((5, 1, 2, 3), (4, 3, 1)), ((0, 3), (3, 2))],
)
def test_matmul_has_numpys_shapes(a, b):
    product, da, db = differentiate(np.matmul, np.ones(a), np.ones(b))
    assert (np.shape(product), da.shape, db.shape) == ((np.ones(a) @ np.ones(b)).shape, a, b)


def test_a_repeated_index_counts_each_time():
    assert differentiate(lambda x: x[[0, 0, 2]], [1, 2, 3])[1].tolist() == [2, 0, 1]


@pytest.mark.parametrize("name", ["sum", "mean", "max", "min", "var", "std"])
@pytest.mark.parametrize("axis", [None, -1, (0, -1), (), np.int64(1)])
@pytest.mark.parametrize("keepdims", [False, True])
def test_reductions_agree_with_numpy(name, axis, keepdims):
    x = np.random.default_rng(0).normal(size=(2, 3, 4))
    found, expected = (getattr(y, name)(axis=axis, keepdims=keepdims) for y in (Value(x), x))
    assert found.shape == expected.shape
    assert_allclose(found.data, expected)


def test_empty_arrays_and_bad_axes_are_as_in_numpy():
    total, gradient = differentiate(lambda x: x.sum(0), np.zeros((0, 3)))
    assert (total.tolist(), gradient.shape) == ([0, 0, 0], (0, 3))
    assert differentiate(lambda x: x[[]], [1, 2])[1].tolist() == [0, 0]
    with pytest.raises(ValueError, match="zero-size"):
        Value([]).max()
    for function in (mg.sum, mg.softmax, mg.squeeze, mg.transpose, lambda x, i: np.take(x, 0, i)):
        with pytest.raises(np.exceptions.AxisError):
            function(Value([1, 2]), 1)


@pytest.mark.parametrize(
    "function",
    [lambda x: np.array([2, 2]) * x, lambda x: np.float64(2) * x, lambda x: sum([x, x])],
)
def test_numpy_on_the_left_gives_one_value(function):
    result, gradient = differentiate(function, [1, 2])
    assert (result.tolist(), gradient.tolist()) == ([2, 4], [2, 2])


@pytest.mark.parametrize("bad", ["1.5", ["a"], None, [1, None], 1j, [1j], [[1], [1, 2]], {1: 2}])
@pytest.mark.parametrize("use", [Value, mg.exp, lambda x: Value(1.0) + x, lambda x: Value([1]) * x])
def test_what_is_not_real_numbers_is_refused_at_once(bad, use):
    with pytest.raises((TypeError, ValueError)):
        use(bad)


@pytest.mark.parametrize(
    ("function", "message"),
    [
        (np.add, r"add got shapes \(2, 3\) and \(2,\)"),
        (np.matmul, r"matmul got shapes \(2, 3\) and \(2,\).*\.T"),
        (lambda a, b: mg.stack([a, b]), r"stack got shapes \(2, 3\) and \(2,\)"),
    ],
)
def test_a_shape_error_names_the_operation_and_the_shapes(function, message):
    with pytest.raises(ValueError, match=message):
        function(Value(np.ones((2, 3))), Value(np.ones(2)))


def guarded_sqrt(x):
    return mg.where(x > 0, mg.sqrt(x), 0)


@pytest.mark.parametrize("form", [float, lambda x: [x], lambda x: np.full(600, x), np.float32])
@pytest.mark.parametrize(
    ("function", "x", "result", "gradient"),
    [
        (mg.tanh, 800, 1, 0),
        (mg.sigmoid, -800, 0, 0),
        (mg.softplus, 800, 800, 1),
        (mg.softplus, -800, 0, 0),
        (mg.exp, 1000, inf, inf),
        (lambda x: 1 / x, 0, inf, -inf),
        (mg.log, 0, -inf, inf),
        (lambda x: x**0.5, -4, nan, nan),
        (lambda x: x**0, 0, 1, 0),
        (lambda x: x**2, -3, 9, -6),
        (lambda p: 0**p, 2, 0, 0),
        (mg.relu, 0, 0, 0),
        (mg.relu, nan, nan, 0),
        (abs, 0, 0, 0),
        (guarded_sqrt, 0, 0, 0),
        (guarded_sqrt, -1, 0, 0),
        (guarded_sqrt, 4, 2, 0.25),
        (lambda x: x.sqrt() ** 2, 0, 0, 0),
        (lambda x: mg.relu(-x) * inf, 1, nan, 0),
        (lambda x: mg.maximum(x, 1), 1, 1, 0.5),
        (lambda x: mg.minimum(1, x), 1, 1, 0.5),
        (lambda x: x.clip(0, 1), 1, 1, 1),
    ],
)
def test_scalars_and_arrays_behave_alike_at_the_extremes(form, function, x, result, gradient):
    found = differentiate(function, form(x))
    assert_allclose(found[0], result)
    assert_allclose(found[1], gradient)


def test_a_quotient_of_tiny_numbers_has_a_finite_gradient():
    assert differentiate(np.divide, 1e-200, 1e-200) == pytest.approx((1, 1e200, -1e200))


def test_ties_split_the_gradient_evenly():
    assert differentiate(mg.max, [3, 1, 3])[1].tolist() == [0.5, 0, 0.5]
    assert differentiate(lambda x: x.min(1), [[1, 1], [1, 2]])[1].tolist() == [[0.5, 0.5], [1, 0]]


def test_an_element_that_is_not_used_gets_zero_in_every_order():
    assert differentiate(guarded_sqrt, [0, 4])[1].tolist() == [0, 0.25]
    assert differentiate(lambda x: x.log()[1], [0, 2])[1].tolist() == [0, 0.5]
    assert mg.hessian(lambda x: x.log()[1])([0, 2]).tolist() == [[0, 0], [0, -0.25]]


def test_second_derivatives_stay_right_where_the_first_is_zero():
    assert mg.hessian(lambda x: x.sin() ** 2)(0.0) == 2
    assert mg.hessian(lambda x: (x.log() ** 2).sum())([1, 1]).tolist() == [[2, 0], [0, 2]]


def test_softmax_and_its_kin_ignore_a_shift():
    x = Value([[0, 1], [1000, 1001]])
    low = 1 / (1 + np.e)
    assert_allclose(x.softmax().data, [[low, 1 - low]] * 2)
    assert_allclose(x.log_softmax().data, np.log([[low, 1 - low]] * 2))
    assert_allclose(x.logsumexp(1).data, np.log1p(np.e) + np.array([0, 1000]))
    assert mg.logsumexp([-inf, -inf]) == -inf


def test_std_of_equal_numbers_has_gradient_zero():
    assert differentiate(mg.std, [2, 2])[1].tolist() == [0, 0]
