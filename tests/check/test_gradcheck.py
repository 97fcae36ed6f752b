import numpy as np
import pytest
from hypothesis import given

import minigrad as mg
from minigrad import Value
from tests.cases import graphs


@given(graphs())
def test_random_graphs_pass(case):
    assert mg.gradcheck(case.function, *case.arrays)


@pytest.mark.parametrize(
    "f, x",
    [
        (lambda x: x.tanh() @ x.T, np.float32([[0.1, 2.0], [-1.0, 0.5]])),
        (mg.relu, 0.0),
        (mg.relu, [0, 1, -1, 1e-9]),
        (mg.abs, [0, 2]),
        (mg.max, [1, 1, 1]),
        (mg.log, 1e-7),
        (mg.sqrt, [0.0, 4.0]),
        (lambda x: 1 / x, -1e-8),
        (mg.exp, 300),
        (lambda x: x**3, 0),
        (lambda x: (x + 1e9).sum(), [1, 2]),
        (lambda x: (x.sin(), x.sum()), [1, 2]),
        (lambda x: 3.0, [1, 2]),
        (mg.softmax, np.linspace(-2, 2, 100)),
        (lambda x: x.relu().log1p(), np.arange(-2500, 2500)),
    ],
)
def test_right_rules_pass_at_kinks_poles_and_in_float32(f, x):
    result = mg.gradcheck(f, x)
    assert result.ok and result.cause is None and result.wrong == []


@pytest.mark.parametrize(
    "x", [1.5, 1e-6, [0.5, 2.0], np.linspace(1, 2, 100), np.linspace(1, 2, 5000)]
)
@pytest.mark.parametrize("size", [1, 1e-12])
def test_a_slightly_wrong_rule_fails_at_any_size(x, size):
    square = mg.define_op("square", lambda x: x * x, lambda g, out, x: 2.002 * g * x)
    result = mg.gradcheck(lambda weight, x: size * weight * square(x), 2.0, x)
    assert not result and result.wrong == ["x"] and "square" in result.diagnosis


def test_a_kink_does_not_excuse_a_slope_from_neither_side():
    ramp = mg.define_op("ramp", lambda x: np.maximum(x, 0), lambda g, out, x: g * 2.0)
    assert not mg.gradcheck(ramp, 0.0)


def test_faults_that_cancel_in_a_sum_are_seen():
    swap = mg.define_op("swap", lambda x: x[::-1], lambda g, out, x: g)
    assert not mg.gradcheck(swap, [1.0, 2.0])


def test_nan_is_not_agreement():
    assert not mg.gradcheck(mg.log, -1.0)


def test_nothing_is_changed_even_under_no_grad():
    x, w = Value([1.0, 2.0], "x"), Value(3.0)
    with mg.no_grad():
        result = mg.gradcheck(lambda v: v * w, x)
    assert result.ok and result.rows[0].name == "x"
    assert np.array_equal(result.rows[0].actual, 3 * np.eye(2))
    assert w.grad == 0 and not x.grad.any() and x.tolist() == [1, 2]


def test_bad_input():
    with pytest.raises(ValueError, match="needs numbers"):
        mg.gradcheck(mg.exp)
    with pytest.raises(TypeError, match="return"):
        mg.gradcheck(lambda x: None, 1.0)
