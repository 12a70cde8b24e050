"""The samples of every built-in operator. Each file of `samples/` has a generator `samples`."""

import importlib
from pathlib import Path

SAMPLES = [
    sample
    for path in sorted(Path(__file__).with_name("samples").glob("*.py"))
    for sample in importlib.import_module(f"tests.operators.samples.{path.stem}").samples()
]
