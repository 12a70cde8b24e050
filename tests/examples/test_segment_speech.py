import subprocess
import sys
import wave
from pathlib import Path

import numpy as np

from tests.onnx.built import write

SCRIPT = Path(__file__).parents[2] / "examples" / "segment_speech.py"

# It hears speech where this frame or the last one is loud.
LOUDNESS = """(float[1, n] frame, float[1, 1] state) => (chance, stateN) {
    size = Abs(frame)  stateN = ReduceMax(size)  chance = Max(stateN, state) }"""


def run(folder, samples, rate):
    with wave.open(str(folder / "a.wav"), "wb") as file:
        file.setparams((2, 2, rate, 0, "NONE", ""))
        file.writeframes(np.repeat(samples, 2).astype("<i2").tobytes())
    command = [sys.executable, SCRIPT, write(folder, LOUDNESS), folder / "a.wav"]
    return subprocess.run(command, capture_output=True, text=True)


def test_it_finds_the_loud_parts(tmp_path):
    samples = np.zeros(16000)
    samples[5120:7000] = samples[15400:] = 30000
    assert run(tmp_path, samples, 16000).stdout == "0.32 s to 0.48 s\n0.96 s to 1.00 s\n"


def test_another_rate_is_refused(tmp_path):
    assert "got 44100" in run(tmp_path, np.zeros(100), 44100).stderr
