"""An ONNX file as array code.

`file` checks it, and `graph` is its plain form. `evaluation` runs that on any `xp`, with a rule
from `operators/` for each node. `parts` cuts it where a shape depends on values.
"""
