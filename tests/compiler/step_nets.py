"""Random recurrent nets, with gradients, for the compiler to meet cells that nobody wrote."""

import hypothesis.strategies as st
import numpy as np

from netrt import core, recurrent
from tests.compiler.harness import AWKWARD

UNARY = ["Tanh", "Sigmoid", "Relu", "Softsign", "Elu", "LeakyRelu", "Negative", "Abs", "Copy"]
BINARY = ["Add", "Sub", "Mul", "Sum", "Max", "Min"]


class RandomLoop:
    """Every blob in `widths` is `[1, batch, width]`. Each `add_` method appends a few operators."""

    def __init__(self, draw):
        self.draw = draw
        self.dtype = draw(st.sampled_from([np.float32, np.float64]))
        self.steps, self.batch = self.pick([1, 2, 3, 7]), self.pick(AWKWARD[:-2])
        self.rng = np.random.default_rng(draw(st.integers(0, 999)))
        self.net, self.step = core.Net("outer"), core.Net("step")
        self.feeds = {"lengths": self.rng.integers(0, self.steps + 1, self.batch, np.int32)}
        self.widths = {}

        width = self.pick(AWKWARD)
        self.feeds["x"] = self.values(self.steps, self.batch, width)
        self.keep(self.step.AddExternalInput("x_t"), width)
        self.step.AddExternalInput("timestep")
        states = [self.state(f"state{i}") for i in range(self.pick([1, 2, 3]))]
        moves = [getattr(self, name) for name in dir(self) if name.startswith("add_")]
        for _ in range(draw(st.integers(2, 7))):
            self.pick(moves)(*self.blob())
        links = {
            name: self.step.Tanh(self.of_width(width), f"{name}_next") for name, width in states
        }
        self.step.AddExternalOutputs(*links.values())
        outputs = recurrent.recurrent_net(
            self.net,
            self.step,
            inputs=[("x_t", "x")],
            initial_cell_inputs=[(name, f"{name}_start") for name, _ in states],
            links=links,
            timestep="timestep",
            scope="loop",
        )
        graded = draw(st.lists(st.sampled_from(outputs), min_size=1, max_size=3, unique=True))
        loss = self.net.Sum([self.net.SumElements(self.net.Sqr(y)) for y in graded], "loss")
        self.net.AddGradientOperators([loss])

    def __repr__(self):
        shapes = {name: value.shape for name, value in self.feeds.items()}
        return f"{self.dtype.__name__} {shapes} {[op.type for op in self.step.Proto().op]}"

    def pick(self, choices):
        return choices[self.draw(st.integers(0, len(choices) - 1))]

    def values(self, *shape):
        return self.rng.uniform(-1, 1, shape).astype(self.dtype)

    def parameter(self, *shape, scale=1):
        name = f"parameter{len(self.feeds)}"
        self.feeds[name] = self.values(*shape) * scale
        return name

    def state(self, name):
        width = self.pick(AWKWARD)
        shape = self.pick([(width,), (self.batch, width), (1, self.batch, width)])
        self.feeds[f"{name}_start"] = self.values(*shape)
        self.keep(self.step.AddExternalInput(name), width)
        return name, width

    def keep(self, blob, width):
        self.widths[str(blob)] = width
        return blob

    def blob(self):
        return self.pick(list(self.widths.items())[::-1])

    def of_width(self, wanted):
        blob, width = self.blob()
        return blob if width == wanted else self.project(blob, width, wanted)

    def project(self, blob, width, wanted):
        weight = self.parameter(wanted, width, scale=width**-0.5)
        return self.keep(self.step.FC([blob, weight, self.parameter(wanted)], axis=2), wanted)

    def add_unary(self, blob, width):
        self.keep(getattr(self.step, self.pick(UNARY))(blob), width)

    def add_in_place(self, blob, width):
        scaled = self.step.Scale(blob, scale=0.75)
        self.keep(self.step.Tanh(scaled, scaled), width)

    def add_binary(self, blob, width):
        self.keep(getattr(self.step, self.pick(BINARY))([blob, self.of_width(width)]), width)

    def add_smooth_chain(self, blob, width):
        positive = self.step.Exp(self.step.Tanh(self.of_width(width)))
        changed = getattr(self.step, self.pick(["Log", "Sqrt", "Sqr"]))(positive)
        self.keep(self.step.Add([self.step.Div([blob, positive]), changed]), width)

    def add_broadcast(self, blob, width):
        shape = self.pick([(width,), (self.batch, 1), (1,), (self.batch, width)])
        self.keep(getattr(self.step, self.pick(BINARY[:3]))([blob, self.parameter(*shape)]), width)

    def add_projection(self, blob, width):
        self.project(blob, width, self.pick(AWKWARD))

    def add_shared_weight(self, blob, width):
        weight = self.parameter(width, width, scale=width**-0.5)
        for _ in range(2):
            rows = self.step.Squeeze(blob, dims=[0])
            product = self.step.MatMul([rows, weight], trans_b=self.pick([0, 1]))
            blob = self.step.ExpandDims(product, dims=[0])
        self.keep(blob, width)

    def add_concat(self, blob, width):
        other, other_width = self.blob()
        self.keep(self.step.Concat([blob, other], 2, axis=2)[0], width + other_width)

    def add_split(self, blob, width):
        sizes = [self.pick(AWKWARD[:-2]) for _ in range(self.pick([2, 3]))]
        parts = self.step.Split(self.of_width(sum(sizes)), len(sizes), axis=2, split=sizes)
        for part, size in zip(parts, sizes, strict=True):
            self.keep(part, size)

    def add_slice(self, blob, width):
        start = self.draw(st.integers(0, width - 1))
        self.keep(self.step.Slice(blob, starts=[0, 0, start], ends=[-1, -1, -1]), width - start)

    def add_layer_norm(self, blob, width):
        inputs = [blob, self.parameter(width), self.parameter(width)]
        self.keep(
            self.step.LayerNorm(inputs, 3, axis=2, epsilon=0.1, elementwise_affine=1)[0], width
        )

    def add_softmax(self, blob, width):
        self.keep(self.step.Softmax(blob, axis=self.pick([1, 2])), width)

    def add_reduction(self, blob, width):
        reduce = getattr(self.step, self.pick(["ReduceSum", "ReduceMean", "ReduceMax"]))
        reduced = reduce(blob, axes=self.pick([[1], [2], [1, 2]]), keepdims=1)
        self.keep(self.step.Sub([self.of_width(width), self.step.Tanh(reduced)]), width)

    def add_mixed_rows(self, blob, width):
        turned = self.step.Transpose(blob, axes=[0, 2, 1])
        mixing = self.parameter(self.batch, self.batch, scale=self.batch**-0.5)
        mixed = self.step.FC([turned, mixing, self.parameter(self.batch)], axis=2)
        self.keep(self.step.Transpose(mixed, axes=[0, 2, 1]), width)

    def add_attention(self, blob, width):
        memory = self.parameter(self.batch, self.pick(AWKWARD[:-1]), width, scale=width**-0.5)
        query = self.step.Reshape(blob, 2, shape=[-1, width, 1])[0]
        weights = self.step.Softmax(self.step.BatchMatMul([memory, query]), axis=1)
        context = self.step.BatchMatMul([memory, weights], trans_a=1)
        self.keep(self.step.Reshape(context, 2, shape=[1, -1, width])[0], width)

    def add_lookup(self, blob, width):
        name = f"indices{len(self.feeds)}"
        self.feeds[name] = self.rng.integers(0, 5, (1, self.batch))
        self.keep(self.step.Mul([blob, self.step.Gather([self.parameter(5, width), name])]), width)

    def add_dropout(self, blob, width):
        self.keep(self.step.Dropout(blob, 2, ratio=0.25, is_test=0)[0], width)

    def add_lstm_unit(self, blob, width):
        inputs = [blob, self.of_width(width), self.of_width(4 * width), "lengths", "timestep"]
        for state in self.step.LSTMUnit(inputs, 2, drop_states=self.pick([0, 1])):
            self.keep(state, width)

    def add_gru_unit(self, blob, width):
        self.keep(self.step.GRUUnit([blob, self.of_width(3 * width), "lengths", "timestep"]), width)


random_loops = st.composite(lambda draw: RandomLoop(draw))
