"""Recurrent cells, and layer functions that run one over a sequence `[T, N, D]`."""

from netrt.models.rnn_cell.attending import (
    AttentionCell,
    LSTMWithAttention,
    LSTMWithAttentionCell,
    MILSTMWithAttentionCell,
)
from netrt.models.rnn_cell.basic import BasicRNNCell
from netrt.models.rnn_cell.bidirectional import Bidirectional
from netrt.models.rnn_cell.cell import RNNCell
from netrt.models.rnn_cell.custom import CustomLSTMCell
from netrt.models.rnn_cell.gru import GRUCell
from netrt.models.rnn_cell.layers import (
    GRU,
    LSTM,
    MILSTM,
    BasicRNN,
    LayerNormLSTM,
    LayerNormMILSTM,
)
from netrt.models.rnn_cell.lstm import (
    LayerNormLSTMCell,
    LayerNormMILSTMCell,
    LSTMCell,
    MILSTMCell,
)
from netrt.models.rnn_cell.stack import MultiRNNCell, MultiRNNCellInitializer
from netrt.models.rnn_cell.states import HiddenStateInitializer, LSTMInitializer
from netrt.models.rnn_cell.wrappers import DropoutCell, UnrolledCell

__all__ = [
    "GRU",
    "LSTM",
    "MILSTM",
    "AttentionCell",
    "BasicRNN",
    "BasicRNNCell",
    "Bidirectional",
    "CustomLSTMCell",
    "DropoutCell",
    "GRUCell",
    "HiddenStateInitializer",
    "LSTMCell",
    "LSTMInitializer",
    "LSTMWithAttention",
    "LSTMWithAttentionCell",
    "LayerNormLSTM",
    "LayerNormLSTMCell",
    "LayerNormMILSTM",
    "LayerNormMILSTMCell",
    "MILSTMCell",
    "MILSTMWithAttentionCell",
    "MultiRNNCell",
    "MultiRNNCellInitializer",
    "RNNCell",
    "UnrolledCell",
]
