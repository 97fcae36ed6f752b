"""What both trainable classes promise."""

import copy
import pickle
import subprocess
import sys

import numpy as np
import pytest

from minigrad.models import HandPerceptron, TwoLayerPerceptron, gate

X, Y = gate("xor")
QUICK = {"learning_rate": 2.0}  # solves, or stalls, within a few hundred epochs


@pytest.fixture(params=[TwoLayerPerceptron, HandPerceptron])
def kind(request):
    return request.param


def same_weights(a, b):
    return all(np.allclose(x, getattr(b, name), 1e-9, 0) for name, x in a.weights().items())


def test_the_tutorials_own_program(kind):
    X, Y = np.array([[0, 0, 1, 1], [0, 1, 0, 1]]), np.array([[0, 1, 1, 0]])
    model = kind(input_size=2, hidden_size=2, output_size=1, learning_rate=2.0, seed=0)
    weights, losses = model.W1, []
    for _ in range(600):
        losses.append(model.compute_loss(model.forward(X), Y))
        assert model.backward(X, Y) is None
    assert isinstance(losses[0], float) and losses[-1] < 0.05 and model.W1 is weights
    np.testing.assert_array_equal(model.predict(X), Y, strict=True)
    np.testing.assert_allclose(model.A1, model.sigmoid(model.Z1))
    np.testing.assert_allclose(model.sigmoid_derivative(model.Z2), model.A2 * (1 - model.A2))
    xx, yy = np.meshgrid(np.arange(-0.5, 1.5, 0.01), np.arange(-0.5, 1.5, 0.01))
    regions = model.predict(np.c_[xx.ravel(), yy.ravel()].T).reshape(200, 200)
    assert regions[[50, 50, 150, 150], [50, 150, 50, 150]].tolist() == [0, 1, 1, 0]


def test_the_seed_gives_the_documented_weights(kind):
    net, rng = kind(3, 4, 2, init_scale=0.5, seed=7), np.random.default_rng(7)
    np.testing.assert_array_equal(net.W1, rng.standard_normal((4, 3)) * 0.5)
    np.testing.assert_array_equal(net.W2, rng.standard_normal((2, 4)) * 0.5)
    assert not net.b1.any() and net.b1.shape == (4, 1) and net.b2.shape == (2, 1)


@pytest.mark.parametrize("seed", range(5))
def test_the_defaults_solve_xor(seed):
    net = TwoLayerPerceptron(seed=seed)
    assert len(net.train(X, Y, print_interval=None)) == 10000
    assert (net.predict(X) == Y).all()


def test_the_recipe_stalls_at_ln_2():
    net = TwoLayerPerceptron(init_scale=0.01, restarts=0, seed=0)
    assert net.train(X, Y, print_interval=None)[-1] == pytest.approx(np.log(2), abs=1e-4)
    assert (net.predict(X) != Y).any()


def test_a_restart_is_announced_and_is_a_clean_new_run(kind, capsys):
    settings = {"learning_rate": 1.0, "momentum": 0.5, "halve_every": 400}
    net = kind(**settings, seed=1)
    losses = net.train(X, Y, 600, print_interval=250)
    printed = capsys.readouterr().out
    assert net.restarts_used == printed.count("Restart") > 0 and (net.predict(X) == Y).all()
    assert printed.endswith(f"Epoch 500, loss {losses[500]:.6f}\n")
    rng = np.random.default_rng(1)
    alone = [HandPerceptron(**settings, restarts=0, seed=rng) for _ in range(net.restarts_used + 1)]
    np.testing.assert_allclose(losses, alone[-1].train(X, Y, 600, None), rtol=1e-8)
    assert capsys.readouterr().out == ""


def test_the_best_run_is_kept(kind):
    net, rng, runs = kind(restarts=4, seed=3), np.random.default_rng(3), []
    losses = net.train(X, Y, 5, None)
    for _ in range(5):
        alone = HandPerceptron(restarts=0, seed=rng)
        curve = alone.train(X, Y, 5, None)
        runs.append(((alone.predict(X) != Y).sum(), alone.compute_loss(alone.A2, Y), curve, alone))
    *_, curve, best = min(runs)
    assert best is not runs[-1][-1] and net.restarts_used == 4
    assert same_weights(net, best) and losses == pytest.approx(curve)


@pytest.mark.parametrize(
    "touch",
    [
        lambda net: setattr(net, "W1", [[1, 0], [0, 1]]),
        lambda net: net.b2.fill(0.25),
        lambda net: net.backward(X, Y),
        lambda net: net.train(*gate("or"), 200, None),
    ],
)
def test_weights_that_were_touched_are_never_thrown_away(kind, touch):
    net = kind(seed=0)
    touch(net)
    expected = copy.deepcopy(net)
    expected.backward(X, Y)
    net.train(X, Y, 1, None)
    assert net.restarts_used == 0 and same_weights(net, expected)


def test_copies_and_pickles_continue_the_same_run(kind):
    settings = {"momentum": 0.9, "halve_every": 15, "restarts": 0, "seed": 0}
    whole, net = kind(**settings), kind(**settings)
    whole.train(X, Y, 40, None)
    net.train(X, Y, 20, None)
    for twin in copy.deepcopy(net), pickle.loads(pickle.dumps(net)), net:
        twin.train(X, Y, 20, None)
        assert same_weights(twin, whole) and twin.epochs_trained == 40


def test_replay_revisits_the_run_that_was_kept(kind):
    net = kind(**QUICK, momentum=0.1, seed=1)
    losses, final = net.train(X, Y, 500, None), copy.deepcopy(net)
    *past, end = net.replay(X, Y, [0, 7, 300, 500])
    assert net.restarts_used and same_weights(end, final) and same_weights(net, final)
    replayed = [then.compute_loss(then.A2, Y) for then in past]
    assert replayed == pytest.approx([losses[0], losses[7], losses[300]])


def test_lr_is_assignable_and_gradients_change_nothing(kind):
    net = kind(restarts=0, seed=0)
    net.train(X, Y, 1, None)
    before, gradients = net.weights(), net.gradients(X, Y)
    net.lr = 3
    net.train(X, Y, 1, None)
    for name, array in before.items():
        np.testing.assert_allclose(getattr(net, name), array - 3 * gradients[f"d{name}"])


def test_input_as_people_type_it(kind):
    clean, typed = (kind(restarts=0, seed=0, activation=name) for name in ("relu", "ReLU"))
    expected = clean.train(X, Y, 10, None)
    assert typed.train(X.tolist(), [False, True, True, False], 1e1, None) == expected
    assert typed.forward([0, 1]) == pytest.approx(clean.forward(X)[:, [1]])
    typed.b1, typed.W2 = [1, 2], [3, 4]
    assert typed.b1.tolist() == [[1], [2]] and typed.W2.dtype == float


@pytest.mark.parametrize(
    ("use", "message"),
    [
        (lambda net: net.train(X.T, Y.T), "transposed"),
        (lambda net: net.train(X, [0, 1, 1]), r"\(1, 4\).*\(3,\)"),
        (lambda net: net.train(X, 2 * Y - 1), "-1 and 1"),
        (lambda net: net.train(X * np.nan, Y), "NaN"),
        (lambda net: net.train(X[:, :0], Y[:, :0]), "no samples"),
        (lambda net: net.train(X, Y, epochs=-1), "epochs"),
        (lambda net: net.train(X, Y, epochs=10**12), "10,000,000"),
        (lambda net: net.forward([["a"], ["b"]]), "real numbers"),
        (lambda net: net.forward([[0, None], [1, 1]]), "real numbers"),
        (lambda net: net.forward([[0, 1], [1]]), "rows of one length"),
        (lambda net: setattr(net, "W1", np.ones((3, 2))), r"W1 needs shape \(2, 2\)"),
        (lambda net: type(net)(hidden_size=0), "hidden_size"),
        (lambda net: type(net)(learning_rate=float("nan")), "learning_rate"),
        (lambda net: type(net)(activation="gelu"), "leaky_relu"),
        (lambda net: type(net)(seed=-1), "seed"),
    ],
)
def test_bad_input_names_its_cause_and_changes_nothing(kind, use, message):
    net = kind(seed=0)
    with pytest.raises(ValueError, match=message):
        use(net)
    assert same_weights(net, kind(seed=0))


def test_a_sure_wrong_answer_has_a_finite_loss():
    assert 100 < HandPerceptron().compute_loss([1, 0], [0, 1]) < np.inf


def test_importing_the_models_loads_nothing_heavy():
    code = "import sys, minigrad.models; print(*sys.modules)"
    loaded = subprocess.check_output([sys.executable, "-c", code], text=True).split()
    assert "minigrad.models" in loaded
    assert not {"matplotlib", "sklearn", "tqdm", "llvmlite", "graphviz"} & set(loaded)
