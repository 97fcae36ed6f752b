import itertools
import signal
import sys
import tracemalloc

import matplotlib.pyplot as plt
import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_allclose

import minigrad as mg
from minigrad import Value, nn, optim

X = np.random.default_rng(0).integers(-3, 4, (10, 2)).astype(float)
Y = (X[:, :1] > X[:, 1:]).astype(float)


def net(**options):
    return nn.MLP([2, 4, 1], "tanh", seed=0, **options)


def train(model, x=X, y=Y, lr=0.1, **options):
    optimizer = optim.SGD(model.parameters(), lr, momentum=0.5)
    defaults = {"loss": nn.mse, "optimizer": optimizer, "epochs": 3, "batch_size": 4, "seed": 0}
    return mg.fit(model, x, y, **defaults | {"compile": False} | options)


def weights(model):
    return np.concatenate(list(model.state_dict().values()), None)


class Spy(nn.Module):
    """Notes the first feature of each sample that it sees, and the mode."""

    def __init__(self):
        self.seen = []

    def forward(self, x):
        self.seen.append((self.training, x[:, 0].tolist()))
        return x


@pytest.mark.parametrize("compile", [False, True])
def test_it_is_gradient_descent_with_a_short_last_batch(compile):
    model = nn.Linear(2, 1, bias=False, seed=0)
    W, velocity, losses = model.weight.data.copy(), 0, []
    for _ in range(3):
        losses.append(0)
        for x, y in zip(np.split(X, [4, 8]), np.split(Y, [4, 8])):
            error = x @ W.T - y
            losses[-1] += (error**2).sum() / 10
            velocity = 0.5 * velocity + 2 * error.T @ x / len(x)
            W -= 0.1 * velocity
    history = train(model, shuffle=False, compile=compile)
    assert_allclose(history.loss, losses)
    assert_allclose(model.weight.data, W)
    assert not model.weight.grad.any()


@given(st.integers(1, 12), st.none() | st.integers(1, 15))
def test_each_epoch_sees_each_sample_once(count, size):
    spy = Spy()
    model = nn.Sequential(spy, nn.Linear(1, 1))
    train(model, np.arange(count)[:, None], np.zeros(count), 0, batch_size=size, epochs=1)
    seen, size = [batch for _, batch in spy.seen], size or count
    assert sorted(sum(seen, [])) == list(range(count))
    assert [len(batch) for batch in seen] == [min(size, count - i) for i in range(0, count, size)]


def test_the_order_changes_with_the_epoch_and_the_seed():
    def orders(seed):
        spy = Spy()
        model = nn.Sequential(spy, nn.Linear(1, 1))
        train(model, np.arange(20)[:, None], np.zeros(20), 0, batch_size=10, seed=seed)
        return [tuple(batch) for _, batch in spy.seen]

    assert orders(0) == orders(np.random.default_rng(0))
    assert len({*orders(0), *orders(1)}) == 12


@pytest.mark.parametrize(
    ("x", "y"),
    [
        (X.tolist(), Y.ravel().tolist()),
        (X.astype(np.int8), Y.astype(bool)),
        (np.asfortranarray(X), Value(Y)),
        (pd.DataFrame(X).astype({0: int, 1: "Int64"}), pd.Series(Y[:, 0], range(10, 0, -1))),
    ],
)
@pytest.mark.parametrize("compile", [False, "numpy"])
def test_data_in_any_form_gives_the_same_run(x, y, compile):
    assert_allclose(train(net(), x, y, compile=compile).loss, train(net()).loss)


@pytest.mark.parametrize("compile", [False, "numpy"])
def test_a_model_in_columns_takes_its_data_in_columns(compile):
    assert_allclose(train(net(columns=True), X.T, Y.T, compile=compile).loss, train(net()).loss)


def test_many_full_batch_epochs_at_once_equal_one_at_a_time():
    options = {"batch_size": None, "epochs": 502, "compile": True}
    watched = train(net(), on_epoch=lambda epoch, history: None, **options)
    assert train(net(), **options).loss == watched.loss and len(watched.loss) == 502


def test_one_feature_may_be_a_flat_vector():
    flat, column = (train(nn.MLP([1, 1], seed=0), x).loss for x in (X[:, 0], X[:, :1]))
    assert flat == column


def embedding_net():
    return nn.Sequential(nn.Embedding(4, 3, seed=0), nn.Flatten(), nn.Linear(6, 2, seed=0))


@pytest.mark.parametrize(
    ("build", "loss"),
    [(lambda: net(output="sigmoid"), nn.bce), (embedding_net, nn.cross_entropy)],
)
def test_own_parts_compile_by_default_and_agree_with_eager(build, loss):
    models, x = [build(), build()], abs(X).astype(int)
    compiled, eager = (
        train(model, x, loss=loss, validation=(x, Y), compile=compile)
        for model, compile in zip(models, (None, False))
    )
    assert compiled.backend != eager.backend == "eager"
    assert_allclose(compiled.loss + compiled.validation_loss, eager.loss + eager.validation_loss)
    assert_allclose(*map(weights, models))


class Custom(nn.Tanh):
    pass


class CustomSGD(optim.SGD):
    pass


def patched():
    layer = nn.Tanh()
    layer.forward = mg.sin
    return layer


@pytest.mark.parametrize(
    "layer", [Custom(), patched(), lambda x: x, nn.Dropout(), nn.BatchNorm1d(1)]
)
def test_users_layers_and_eager_layers_run_eagerly(layer):
    assert train(nn.Sequential(net(), layer), compile=None).backend == "eager"


def test_a_users_loss_or_optimizer_runs_eagerly():
    model = net()
    for part in (
        {"loss": lambda p, y: nn.mse(p, y)},
        {"optimizer": CustomSGD(model.parameters(), 0)},
    ):
        assert train(model, compile=None, **part).backend == "eager"


def test_what_the_compiler_refuses_after_all_runs_eagerly():
    model = net()
    model.kept = model[0].weight.data[0]
    history = train(model, compile=None)
    assert (history.backend, history.loss) == ("eager", train(net()).loss)


def test_asking_to_compile_an_eager_layer_is_an_error():
    with pytest.raises(mg.CompileError, match="Dropout"):
        train(nn.Sequential(net(), nn.Dropout()), compile=True)


@pytest.mark.parametrize("mode", [True, False])
def test_validation_runs_in_evaluation_mode_and_modes_come_back(mode):
    spy = Spy()
    model = nn.Sequential(spy, net(), nn.Dropout(seed=0)).train(mode)
    x, y = np.tile(X, (500, 1)), np.linspace(0, 1, 5000)
    history = train(model, validation=(x, y), epochs=2, batch_size=None)
    assert [training for training, _ in spy.seen] == [True, False, False] * 2
    assert {module.training for module in model.modules()} == {mode}
    assert history.validation_loss[-1] == pytest.approx(nn.mse(model.eval()(x), y).data)


def test_batch_norm_never_gets_a_batch_of_one():
    spy = Spy()
    train(nn.Sequential(spy, nn.BatchNorm1d(2), net()), batch_size=3, epochs=1)
    assert [len(batch) for _, batch in spy.seen] == [3, 3, 4]


@pytest.mark.parametrize("compile", [False, True])
def test_on_epoch_may_change_the_run_and_stop_it(compile):
    model, seen = net(), []
    optimizer = optim.SGD(model.parameters(), 0.1)

    def on_epoch(epoch, history):
        seen.append((epoch, len(history.loss), weights(model).tolist()))
        optimizer.lr = 0
        return epoch == 1

    history = train(model, optimizer=optimizer, on_epoch=on_epoch, epochs=9, compile=compile)
    assert seen == [(0, 1, seen[0][2]), (1, 2, seen[0][2])] and len(history.loss) == 2


def with_nan(array):
    return np.where(np.arange(10)[:, None] == 7, np.nan, array)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"x": with_nan(X)}, r"X has NaN.*\(2 of 20\).*at \[7, 0\]"),
        ({"y": Y - np.inf}, "Y has NaN or infinite.*-inf"),
        ({"x": pd.DataFrame(with_nan(X), columns=["age", "b"])}, "in column 'age'"),
        ({"x": pd.DataFrame({"a": Y[:, 0], "town": "Oslo"})}, "column 'town' of X.*Oslo"),
        ({"y": Y[:9]}, "10 samples and 9 targets"),
        ({"x": [], "y": []}, "no samples"),
        ({"validation": (X, with_nan(Y))}, "validation Y has NaN"),
        ({"validation": (X[:, :1], Y)}, "validation X has 1 features"),
        ({"x": pd.DataFrame(X), "validation": (pd.DataFrame(X)[[1, 0]], Y)}, "another order"),
        ({"validation": 0.1}, "pair"),
        ({"epochs": 1.5}, "epochs"),
        ({"batch_size": 0}, "batch_size"),
        ({"loss": "mse"}, r"nn\.mse"),
        ({"loss": lambda p, y: p - y}, r"one element, got shape \(4, 1\)"),
        ({"optimizer": optim.Adam}, r"model\.parameters\(\)"),
        ({"optimizer": optim.Adam(net().parameters())}, "another model"),
        *(
            (
                {"loss": nn.bce_with_logits, "y": [0] * 9 + [2], "shuffle": False, "compile": c},
                "got 2",
            )
            for c in (False, True)
        ),
    ],
)
def test_bad_input_is_named_and_changes_nothing(options, message):
    model = net()
    with pytest.raises((TypeError, ValueError), match=message):
        train(model, **options)
    assert np.all(weights(model) == weights(net()))


@pytest.mark.parametrize("compile", [False, True])
def test_a_diverging_run_stops_with_the_epoch_the_cause_and_the_last_finite_weights(compile):
    model, by_hand = nn.MLP([2, 1], seed=0), nn.MLP([2, 1], seed=0)
    optimizer = optim.SGD(by_hand.parameters(), 100, momentum=0.5)
    for x, y in itertools.cycle(zip(np.split(X, 5), np.split(Y, 5))):
        loss = nn.mse(by_hand(x), y)
        if not np.isfinite(loss):
            break
        optimizer.zero_grad()
        loss.backward()
        optimizer.step()
    message = f"epoch {optimizer.steps // 5}: the loss became inf, starting with the result of mse"
    with pytest.raises(FloatingPointError, match=message):
        train(model, lr=100, epochs=999, batch_size=2, shuffle=False, compile=compile)
    assert_allclose(weights(model), weights(by_hand))


@pytest.mark.parametrize("compile", [False, "numpy"])
@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"loss": lambda p, y: (p - 9).log().sum()}, "became nan, starting with the result of log"),
        ({"loss": lambda p, y: (p - p.detach()).sqrt().sum()}, "the gradient of 0.weight"),
        ({"lr": 1e308, "y": Y + 99, "batch_size": None, "epochs": 1}, "became non-finite"),
    ],
)
def test_a_first_step_that_is_not_finite_is_not_taken(options, message, compile):
    model = net()
    with pytest.raises(FloatingPointError, match=f"epoch 0: .*{message}"):
        train(model, compile=compile, **options)
    assert np.all(weights(model) == weights(net()))


@pytest.mark.parametrize("compile", [False, True])
def test_ctrl_c_leaves_a_model_that_trains_on(compile):
    def rate(step):
        if step == 4:
            signal.raise_signal(signal.SIGINT)
        return 0.1

    model = net().eval()
    previous = signal.signal(signal.SIGINT, signal.default_int_handler)
    try:
        with pytest.raises(KeyboardInterrupt):
            train(model, lr=rate, compile=compile)
    finally:
        signal.signal(signal.SIGINT, previous)
    assert not model.training and np.all(weights(model) != weights(net()))
    assert train(model, epochs=30).loss[-1] < 0.1


@pytest.mark.parametrize("compile", [False, True])
def test_the_data_is_not_copied(compile):
    x, y = np.zeros((20_000, 100), np.uint8), np.zeros(20_000, np.uint8)
    model = nn.Linear(100, 1)
    train(model, x[:200], y[:200], batch_size=100, compile=compile)  # compiling takes memory too
    tracemalloc.start()
    train(model, x, y, batch_size=100, epochs=1, compile=compile)
    _, peak = tracemalloc.get_traced_memory()
    tracemalloc.stop()
    assert peak < x.nbytes / 2


@pytest.mark.parametrize(
    ("progress", "terminal", "shown"),
    [(None, False, False), (None, True, True), (True, False, True), (False, True, False)],
)
def test_the_bar_shows_when_someone_is_watching(progress, terminal, shown, capsys, monkeypatch):
    monkeypatch.delitem(sys.modules, "ipykernel", raising=False)
    monkeypatch.setattr(sys.stderr, "isatty", lambda: terminal)
    history = train(net(), progress=progress)
    out, err = capsys.readouterr()
    assert ("3/3" in err and f"loss {history.loss[-1]:.4g}" in err) if shown else not err
    assert not out


def test_the_history_plots_both_curves():
    history = train(net(), validation=(X, Y))
    ax = history.plot()
    assert [line.get_ydata().tolist() for line in ax.lines] == [
        history.loss,
        history.validation_loss,
    ]
    assert repr(history).startswith("History(3 epochs, loss ")
    plt.close(ax.figure)
