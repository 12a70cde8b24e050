"""Recurrent cells, and operators on padded and ragged sequences."""

from netrt.operators.sequence import cells, masked_lstm, masks, padded, padding, ragged, segments  # noqa: F401
