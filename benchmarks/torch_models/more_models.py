"""Further published models, which netrt was not designed around: `compare.py --models` takes it."""

import sys

import torch
from support import bare, unused
from torch import nn, rand, randint, randn


def ltc():
    """Six steps of an ODE solver within each step."""
    from ncps.torch import LTC

    return LTC(8, 32), lambda steps: (randn(8, steps, 8),)


def lem():
    """Long expressive memory, in two layers."""
    from torchrecurrent import LEM

    return LEM(16, 64, num_layers=2), lambda steps: (randn(steps, 8, 16),)


def nas():
    """A cell that was found by architecture search."""
    from torchrecurrent import NAS

    return NAS(16, 64), lambda steps: (randn(steps, 8, 16),)


def rnnt_predictor():
    """RNN-T's predictor, whose LSTM has layer norm."""
    bare("torchaudio", "torchaudio.models")
    from torchaudio.models import emformer

    sys.modules["torchaudio.models"].Emformer = emformer.Emformer
    from torchaudio.models.rnnt import _Predictor

    model = _Predictor(100, 64, 64, 2, 128, lstm_layer_norm=True)
    return model, lambda steps: (randint(100, (8, steps)), torch.full((8,), steps))


def recurrent_gemma():
    """Griffin's gated linear recurrence, between attention layers."""
    from transformers import RecurrentGemmaConfig, RecurrentGemmaModel

    sizes = {
        "vocab_size": 100,
        "hidden_size": 64,
        "intermediate_size": 128,
        "num_attention_heads": 4,
    }
    config = RecurrentGemmaConfig(**sizes, num_hidden_layers=3, use_cache=False)
    return RecurrentGemmaModel(config), lambda steps: (randint(100, (8, steps)),)


def norse_lif():
    """Adaptive spiking neurons, whose state is a named tuple."""
    from norse.torch import LSNNRecurrent

    return LSNNRecurrent(32, 64), lambda steps: ((rand(steps, 16, 32) < 0.3).float() * 5,)


def sinabs_lif():
    """The neurons keep their state in buffers, which are reset for each call."""
    from sinabs.layers import LIF

    class Net(nn.Sequential):
        def forward(self, x):
            self[1].reset_states()
            return super().forward(x)

    return Net(nn.Linear(32, 64), LIF(tau_mem=5.0)), lambda steps: (5 * randn(16, steps, 32),)


def mass_conserving():
    """MC-LSTM, a model of rainfall and runoff."""
    bare("neuralhydrology", "neuralhydrology.modelzoo", "neuralhydrology.utils")
    unused("neuralhydrology.utils.config", "neuralhydrology.modelzoo.inputlayer")
    unused("neuralhydrology.utils.samplingutils", "neuralhydrology.datautils.utils")
    from neuralhydrology.modelzoo.mclstm import _MCLSTMCell

    model = _MCLSTMCell(1, 8, 32, type("Config", (), {"initial_forget_bias": 3}))
    return model, lambda steps: (rand(steps, 16, 1), randn(steps, 16, 8))


def neural_cde():
    """A controlled differential equation, which looks its spline's interval up at each step."""
    import torchcde

    class Field(nn.Sequential):
        def forward(self, t, z):
            return super().forward(z).view(-1, 16, 3)

    class NeuralCDE(nn.Module):
        def __init__(self):
            super().__init__()
            self.field = Field(nn.Linear(16, 64), nn.ReLU(), nn.Linear(64, 48), nn.Tanh())

        def forward(self, start, path):
            x = torchcde.LinearInterpolation(path)
            return torchcde.cdeint(x, self.field, start, x.grid_points, False, method="euler")

    return NeuralCDE(), lambda steps: (randn(16, 16), 0.1 * randn(16, steps, 3))


norse_lif.discontinuous = sinabs_lif.discontinuous = True
STEPS = {
    ltc: 50, lem: 100, nas: 100, rnnt_predictor: 50, recurrent_gemma: 100,
    norse_lif: 100, sinabs_lif: 100, mass_conserving: 100, neural_cde: 50,
}  # fmt: skip
