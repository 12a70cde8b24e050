import numpy as np
import pytest

import netrt
from netrt import Error, ModelHelper, brew, core, rnn_cell
from tests.models import cell_reference as reference
from tests.models.cell_trial import INPUT, KINDS, LENGTHS, ROWS, STEPS, WIDTH, Trial, make_cell

VARIANTS = [
    *((kind, {}) for kind in KINDS),
    ("LSTM", {"forget_bias": 1.5}),
    ("GRU", {"linear_before_reset": True}),
    ("BasicRNN", {"activation": "relu"}),
]


def layer_trial(kind, unroll=None, leading=(1, ROWS), lengths=LENGTHS, x=None, **options):
    trial = Trial()
    x = trial.given("x", (STEPS, ROWS, INPUT) if x is None else x)
    states = trial.states(kind, leading=leading)
    results = getattr(rnn_cell, kind)(
        *(trial.model, x, trial.given("lengths", lengths), states, INPUT, WIDTH, "rnn"),
        static_rnn_unroll_size=unroll,
        **options,
    )
    trial.start()
    return trial, states, results


@pytest.mark.parametrize(("kind", "options"), VARIANTS)
def test_a_cell_equals_its_reference_and_finite_differences(kind, options):
    trial, states, results = layer_trial(kind, **options)
    p, x = trial.params("rnn/"), trial.values["x"]
    trial.check_values(results, reference.layer(kind, p, x, LENGTHS, trial.of(states), **options))
    trial.check_gradients(results)


@pytest.mark.parametrize("leading", [(), (ROWS,), (1, ROWS)])
@pytest.mark.parametrize("kind", KINDS)
def test_the_loop_equals_the_unrolled_net(kind, leading):
    loop, _, results = layer_trial(kind, None, leading)
    unrolled, _, unrolled_results = layer_trial(kind, STEPS, leading)
    assert "RecurrentNetwork" not in [op.type for op in unrolled.model.Proto().op]
    assert unrolled.model.params == loop.model.params
    unrolled.check_values(unrolled_results, loop.fetch(results))
    (_, expected), (_, actual) = loop.add_loss(results), unrolled.add_loss(unrolled_results)
    for name, gradient in expected.items():
        np.testing.assert_allclose(actual[name], gradient, 1e-9, 1e-12, strict=True)


@pytest.mark.parametrize("kind", KINDS)
def test_single_steps_equal_the_loop(kind):
    loop, states, results = layer_trial(kind, lengths=None)
    model, cell, blobs = ModelHelper(), make_cell(kind, name="rnn"), [f"{s}_now" for s in states]
    output, after = cell.apply(model, "x_t", None, blobs, None)
    workspace = loop.workspace.child()
    workspace.run(model.param_init_net)
    for param in model.params:
        workspace.feed(param, loop.values[param])
    values = loop.of(states)
    for x_t, expected in zip(loop.values["x"], loop.workspace.fetch(results[0]), strict=True):
        for name, value in zip(["x_t", *blobs], [x_t[None], *values], strict=True):
            workspace.feed(name, value)
        workspace.run(model.net)
        values = [workspace.fetch(state) for state in after]
        np.testing.assert_allclose(workspace.fetch(output)[0], expected)


@pytest.mark.parametrize("kind", KINDS)
def test_padding_reaches_no_state(kind):
    padded = np.arange(STEPS)[:, None, None] >= LENGTHS[:, None]
    trial, _, results = layer_trial(kind, x=np.where(padded, np.nan, np.ones(INPUT)))
    assert all(np.isfinite(value).all() for value in trial.fetch(results))


@pytest.mark.parametrize("kind", KINDS)
def test_a_negative_length_is_an_error(kind):
    with pytest.raises(Error, match="negative"):
        layer_trial(kind, lengths=np.array([1, -1, 2, 3]))


@pytest.mark.parametrize("shape", [(0, ROWS), (STEPS, 0)])
@pytest.mark.parametrize("kind", KINDS)
def test_no_steps_or_no_rows(kind, shape):
    lengths = LENGTHS[: shape[1]]
    trial, _, results = layer_trial(kind, leading=(), lengths=lengths, x=np.ones((*shape, INPUT)))
    assert trial.workspace.fetch(results[0]).shape == (*shape, WIDTH)
    _, gradients = trial.add_loss(results[:1])
    assert not any(gradient.any() for gradient in gradients.values())


def test_an_unrolled_net_refuses_another_number_of_steps():
    with pytest.raises(Error, match="Split"):
        layer_trial("BasicRNN", STEPS, x=np.ones((2 * STEPS, ROWS, INPUT)))


def test_parameters_have_the_names_and_order_of_checkpoints():
    model = ModelHelper()
    with core.NameScope("outer"):
        rnn_cell.LSTM(model, "x", None, None, 2, [3, 4], "s")
    assert [str(param).removeprefix("outer/s/") for param in model.params] == [
        *(f"layer_{i}/initial_{state}_state" for i in (0, 1) for state in ("hidden", "cell")),
        *(
            f"{layer}_{part}"
            for layer in ("i2h", "layer_0/gates_t", "layer_1/i2h", "layer_1/gates_t")
            for part in "wb"
        ),
    ]


@pytest.mark.parametrize("widths", [[3], [3, 4]])
@pytest.mark.parametrize("kind", KINDS)
def test_return_params_names_every_product(kind, widths):
    model = ModelHelper()
    layer = getattr(rnn_cell, kind)
    *_, params = layer(model, "x", None, None, 2, widths, "s", return_params=True)
    groups = [group for each in np.atleast_1d(params) for group in each.values()]
    for role, suffix in ("weights", "_w"), ("biases", "_b"):
        names = [name for group in groups for name in np.atleast_1d(group[role])]
        assert names == [str(param) for param in model.params if str(param).endswith(suffix)]


class Leaky(rnn_cell.RNNCell):
    """Makes its parameter by hand, names its own scope, and takes no extra inputs."""

    def get_state_names(self):
        return [self.scope("total")]

    def _apply(self, model, input_t, seq_lengths, states, timestep):
        leak = model.param_init_net.ConstantFill([], self.scope("leak"), shape=[INPUT])
        model.params.append(leak)
        return [model.net.Add([model.net.Mul([states[0], leak], broadcast=1), input_t])]


class Elman(rnn_cell.RNNCell):
    def get_state_names_override(self):
        return ["h"]

    def apply_override(self, model, input_t, seq_lengths, states, timestep, extra_inputs=None):
        past = brew.fc(model, states[0], "past", INPUT, INPUT, axis=2)
        return [model.net.Tanh(model.net.Add([past, input_t]), "h")]


@pytest.mark.parametrize("unrolled", [False, True])
@pytest.mark.parametrize(
    ("cell_class", "step"),
    [
        (Leaky, lambda p, h, x: h * p["leak"] + x),
        (Elman, lambda p, h, x: np.tanh(reference.linear(p, "past", h) + x)),
    ],
)
def test_a_users_own_cell(cell_class, step, unrolled):
    trial, cell = Trial(), cell_class(name="own")
    cell = rnn_cell.UnrolledCell(cell, STEPS) if unrolled else cell
    x, h = trial.given("x", (STEPS, ROWS, INPUT)), trial.given("h", (INPUT,))
    output, _ = cell.apply_over_sequence(trial.model, x, None, [h])
    trial.start()
    history = trial.of([h])
    for x_t in trial.values[x]:
        history.append(step(trial.params("own/"), history[-1], x_t))
    trial.check_values([output], [np.stack(history[1:])])
    trial.check_gradients([output])


def dropout_outputs(**options):
    trial = Trial()
    cell = rnn_cell.DropoutCell(make_cell("LSTM", name="rnn"), 0.5, name="drop", **options)
    output, results = cell.apply_over_sequence(trial.model, trial.given("x", (20, ROWS, INPUT)))
    trial.start()
    return trial.fetch([output, results[0]])


def test_dropout_thins_the_output_and_not_the_states():
    output, hidden = dropout_outputs()
    assert 0.3 < np.mean(output == 0) < 0.7
    np.testing.assert_allclose(output[output != 0], 2 * hidden[output != 0])
    for options in {"is_test": True}, {"forward_only": True}:
        for value in dropout_outputs(**options):
            np.testing.assert_allclose(value, hidden)


def test_a_model_that_does_not_initialize_fills_nothing():
    model = ModelHelper(init_params=False)
    rnn_cell.LayerNormMILSTM(model, "x", None, None, 2, [3, 3], "s")
    assert model.params
    assert not model.InitProto().op


@pytest.mark.parametrize(
    ("build", "message"),
    [
        (lambda m: rnn_cell.LSTM(m, "x", None, ["h"], 2, 3, "s"), "expected 2 initial states"),
        (lambda m: rnn_cell.GRU(m, "x", None, None, 2, []), "at least one layer"),
        (lambda m: rnn_cell.GRU(m, "x", None, None, 2, 0), "positive sizes"),
        (
            lambda m: rnn_cell.BasicRNN(m, "x", None, None, 2, 3, activation="eliu"),
            "unknown activation",
        ),
        (lambda m: Elman().apply_over_sequence(m, "x"), "no initializer"),
        (lambda m: rnn_cell.MultiRNNCell([Elman()], [1]), "residual layers from 0 to 0"),
        (lambda m: rnn_cell.MultiRNNCell([]), "at least one cell"),
        (lambda m: rnn_cell.UnrolledCell(Elman(), 0), "at least one step"),
        (lambda m: rnn_cell.DropoutCell(Elman(), 1.0), "ratio"),
    ],
)
def test_bad_arguments(build, message):
    with pytest.raises(Error, match=message):
        build(ModelHelper())


class Summing(rnn_cell.RNNCell):
    def get_state_names_override(self):
        return "total"

    def apply_override(self, model, input_t, seq_lengths, states, timestep):
        return model.net.Add([input_t, *states], "total")


def test_a_cell_may_leave_out_its_lists_and_extra_inputs():
    model, space = ModelHelper(), netrt.Workspace()
    output, _ = Summing("sum").apply_over_sequence(model, "x", None, ["start"])
    space.feed("x", np.ones((3, 1, 1), np.float32))
    space.feed("start", np.zeros(1, np.float32))
    space.run(model.net)
    assert space.fetch(output).ravel().tolist() == [1, 2, 3]


def test_a_step_that_drops_the_context_or_returns_nothing_is_named():
    class Silent(Summing):
        def apply_override(self, *arguments):
            pass

    with pytest.raises(netrt.Error, match="Silent 's': apply_override must return the new states"):
        Silent("s").apply_over_sequence(ModelHelper(), "x", None, ["start"])
    dot = netrt.attention.AttentionType.Dot
    attending = rnn_cell.AttentionCell(4, "encoded", None, Summing("sum"), 4, dot, None, False)
    with pytest.raises(netrt.Error, match="must take extra_inputs"):
        attending.apply_over_sequence(ModelHelper(), "x", None, ["start", "context"])
