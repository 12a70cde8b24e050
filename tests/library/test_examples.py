import runpy
import wave

import numpy as np

import netrt
from tests.compiler.harness import assert_same
from tests.library.harness import HERE, Library, output_of
from tests.onnx.built import write

EXAMPLES = HERE.parents[1] / "examples"


def test_the_c_program_finds_the_loud_parts(tmp_path):
    text = "(float[1, 576] input, int64 sr) => (chance) { a = Abs(input) chance = ReduceMax(a) }"
    feeds = {"input": np.zeros((1, 576)), "sr": 16000}
    netrt.compile_library(write(tmp_path, text), tmp_path, feeds, name="vad")
    samples = np.zeros(16000)
    samples[5120:7000] = samples[15400:] = 30000
    with wave.open(str(tmp_path / "a.wav"), "wb") as file:
        file.setparams((2, 2, 16000, 0, "NONE", ""))
        file.writeframes(np.repeat(samples, 2).astype("<i2").tobytes())
    output_of("cc", "-Wall", "-Werror", "-I.", EXAMPLES / "c/speech.c", "libvad.a", cwd=tmp_path)
    assert output_of("./a.out", "a.wav", cwd=tmp_path) == "0.32 s to 0.45 s\n0.96 s to 1.00 s\n"


def test_the_language_model_reads_one_character_at_a_time(tmp_path, target):
    model = runpy.run_path(str(EXAMPLES / "char_language_model.py"))["build_model"]("abcde", 24, 1)
    workspace, text = netrt.Workspace(), np.array([[0], [3], [4], [1]])
    workspace.run(model.param_init_net)
    netrt.export(model, path := tmp_path / "model", ["characters"], ["logits"], workspace=workspace)
    options = {"time_axes": {"characters": 0}}
    library = Library(path, tmp_path, target, {"characters": text[:1]}, **options)
    expected = netrt.Predictor.load(path).run({"characters": text})["logits"]
    for character, logits in zip(text, expected, strict=True):
        library.call([character], [logits])
    assert_same(np.stack([y for (y,) in library.results()]), expected)
