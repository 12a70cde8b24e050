import io
import os
import pickle
import random
from pathlib import Path

import numpy as np
import pytest

from tests.cli.models import NASTY, arrays_in, assert_as_recorded, edit_lstm, op, pair, tag_for_gpu
from tests.deploy.old_files import linear


@pytest.fixture
def negate(netrt):
    np.save("x.npy", np.float32([1, -2]))
    return pair("negate", [op("Negative", ["x"], ["y"])])


def test_a_recorded_lstm_reproduces_at_exactly_the_path_given(netrt):
    assert netrt("run", "lstm", "--input", "in.npz", "--output", "out") == ""
    assert_as_recorded(arrays_in("out"))
    assert sorted(path.name for path in Path().iterdir()) == ["in.npz", "lstm", "out"]


def test_inputs_come_from_several_files_in_any_layout(netrt):
    options = []
    for name, array in arrays_in("in.npz").items():
        np.save(name, np.asfortranarray(array.astype(f">{array.dtype.kind}8")))
        options += ["--input", f"{name}={name}.npy"]
    netrt("run", "lstm", *options, "--output", "out.npz")
    assert_as_recorded(arrays_in("out.npz"))


def test_a_named_input_replaces_that_of_an_archive(netrt, negate):
    np.savez("all.npz", x=np.float32([7]))
    assert netrt("run", negate, "--input", "x=x.npy", "--input", "all.npz").endswith(" -1 2\n")
    assert "twice" in netrt.error("run", negate, "--input", "x=x.npy", "--input", "x.npy")


@pytest.mark.parametrize("name", ["a/b", "a=b", "=", "file", "allow_pickle", "../up", "é\n<"])
def test_a_blob_may_have_any_name(netrt, name):
    pair("model", [op("Sub", [name, "a"], ["t"]), op("Negative", ["t"], [name])])
    np.save("v=1.npy", np.float32([5]))
    np.save("w.npy", np.float32([2]))
    netrt("run", "model", "--input", f"{name}=v=1.npy", "--input", "a=w.npy", "--output", "o.npz")
    assert {key: x.tolist() for key, x in arrays_in("o.npz").items()} == {name: [-3]}


def test_an_inner_blob_goes_to_an_npy_file(netrt):
    netrt("run", "lstm", "--input", "in.npz", "--blob", "lstm/i2h", "--output", "i2h.npy")
    assert np.load("i2h.npy").shape == (5, 3, 20)
    assert "--blob" in netrt.error("run", "lstm", "--input", "in.npz", "--output", "all.npy")
    assert "'lstm/i2h'?" in netrt.error("run", "lstm", "--input", "in.npz", "--blob", "lstm/i2j")


@pytest.mark.parametrize(
    ("values", "summary"),
    [
        (np.arange(8), "int64[8]  min 0  mean 3.5  max 7"),
        (np.float32([np.nan, np.inf, *[2] * 6]), "float32[8]  min 2  mean 2  max 2  2 not finite"),
        (np.full(7, np.nan, "f2"), "float16[7]  7 not finite"),
        (np.zeros((0, 3), "f4"), "float32[0, 3]"),
        (np.array(True), "bool[]  True"),
        (np.array(["é", "\x1b"]), "string[2]  'é' '\\x1b'"),
    ],
)
def test_the_summary(netrt, values, summary):
    np.save("x.npy", values)
    assert (
        netrt("run", pair("m", [op("Copy", ["x"], ["y"])]), "--input", "x.npy") == f"y  {summary}\n"
    )


def test_strings_are_written_without_pickle(netrt):
    pair("good", [op("GivenTensorStringFill", [], ["y"], shape=[2], values=["é", ""])])
    netrt("run", "good", "--output", "out.npz")
    assert arrays_in("out.npz")["y"].tolist() == ["é".encode(), b""]
    pair("null", [op("GivenTensorStringFill", [], ["y"], shape=[1], values=[b"a\0"])])
    assert "null byte" in netrt.error("run", "null", "--output", "out.npz")


def test_a_failed_save_leaves_the_previous_file(netrt):
    pair("model", [op("ConstantFill", [], [NASTY], shape=[1])])
    Path("out.npz").write_text("previous")
    assert "cannot hold the name" in netrt.error("run", "model", "--output", "out.npz")
    assert Path("out.npz").read_text() == "previous"
    assert netrt("run", "model").removesuffix("\n").isprintable()


@pytest.mark.parametrize(
    ("command", "flag"), [("run", "--output"), ("show", "--svg"), ("profile", "--trace")]
)
@pytest.mark.parametrize("target", ["in.npz", "lstm/../in.npz", "soft", "hard", "lstm/init_net.pb"])
def test_no_input_or_model_is_overwritten(netrt, command, flag, target):
    Path("soft").symlink_to("in.npz")
    os.link("lstm/predict_net.pb", "hard")
    before = Path(target).read_bytes()
    assert "will not write" in netrt.error(command, "lstm", "--input", "in.npz", flag, target)
    assert Path(target).read_bytes() == before


def test_a_device_overrides_the_net(netrt):
    edit_lstm(tag_for_gpu)
    netrt.error("run", "lstm", "--input", "in.npz")
    netrt("run", "lstm", "--input", "in.npz", "--device", "cpu", "--output", "out.npz")
    assert_as_recorded(arrays_in("out.npz"))
    assert "'tpu'" in netrt.error("run", "lstm", "--device", "tpu")


def test_effects_need_the_flag(netrt, negate):
    save = op("Save", ["x"], [], db="saved", db_type="minidb", absolute_path=1)
    pair("saving", [save, op("Copy", ["x"], ["y"])])
    assert "pass --allow-effects" in netrt.error("run", "saving", "--input", "x.npy")
    assert not Path("saved").exists()
    netrt("run", "saving", "--input", "x.npy", "--allow-effects")
    assert Path("saved").exists()


def saved(save, *arguments, **keywords):
    save(file := io.BytesIO(), *arguments, **keywords)
    return file.getvalue()


def header_only(shape, descr="<f4"):
    header = {"descr": descr, "fortran_order": False, "shape": shape}
    return saved(np.lib.format.write_array_header_1_0, header)


@pytest.mark.parametrize(
    ("content", "said"),
    [
        (b"", "an empty file"),
        (pickle.dumps([1.0]), "a pickle file"),
        (saved(np.save, np.array([{}])), "pickled objects"),
        (saved(np.savez, x=np.array([{}])), "'x': it holds pickled objects"),
        (saved(np.save, np.zeros(9))[:-1], "it is cut"),
        (saved(np.savez, x=np.zeros(9))[:-30], "cut or corrupt"),
        (saved(np.savez, z=np.zeros(9)), "no input 'z'"),
        (saved(np.save, np.zeros(2, complex)), "complex128"),
        (header_only((10**9, 10**9)), "memory limit"),
        (header_only((10**9, 10**9), "|S0"), "memory limit"),
        (header_only((-1,)), "negative"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_a_bad_input_file_says_what_it_is(netrt, negate, content, said):
    Path("bad").write_bytes(content)
    assert said in netrt.error("run", negate, "--input", "bad")


def test_a_wrong_option_is_named(netrt, negate):
    assert "did you mean 'x'" in netrt.error("run", negate, "--input", "X=x.npy")
    assert "'no.npy': there is no such file" in netrt.error("run", negate, "--input", "x=no.npy")
    assert "expected an .npy file" in netrt.error("run", negate, "--input", "x=in.npz")
    assert "NAME=x.npy" in netrt.error("run", "lstm", "--input", "x.npy")
    assert "input 'x'" in netrt.error("run", negate)


@pytest.mark.parametrize("save", [np.save, np.savez, np.savez_compressed])
def test_a_damaged_input_file_gives_a_result_or_one_line(netrt, negate, save):
    x, chance = np.float32([1, 2]), random.Random(0)
    whole = saved(save, x) if save is np.save else saved(save, x=x)
    for _ in range(60):
        damaged = bytearray(whole)
        damaged[chance.randrange(len(whole))] = chance.randrange(256)
        Path("bad").write_bytes(damaged)
        code, _, err = netrt.result("run", negate, "--input", "bad")
        assert code == 0 or (code, err.count("\n")) == (1, 1)


def test_an_archive_of_one_unnamed_array(netrt):
    Path("linear").mkdir()
    for name, net in zip(("model_init.pb", "model.pb"), linear(), strict=True):
        Path("linear", name).write_bytes(net.SerializeToString())
    np.savez("x.npz", np.float32([[1, 1]]))
    for option in ("x.npz", "x=x.npz"):
        netrt("run", "linear", "--input", option, "--output", "y.npy")
        assert np.load("y.npy").tolist() == [[3, 7]]
    said = netrt.error("run", "linear", "--input", "x.npz", "--output", "linear/model.pb")
    assert "which is the model" in said
    assert "name each array" in netrt.error("run", "lstm", "--input", "x.npz")
    np.savez("x.npz", np.ones(2), np.ones(2))
    assert "name each array" in netrt.error("run", "linear", "--input", "x.npz")
    assert "expected an .npy file" in netrt.error("run", "linear", "--input", "x=x.npz")


def test_an_extension_that_netrt_does_not_write_gets_a_warning(netrt):
    code, _, err = netrt.result("run", "lstm", "--input", "in.npz", "--output", "out.csv")
    assert (code, err.count("\n")) == (0, 1) and "warning: 'out.csv' will hold an .npz" in err
    with np.load("out.csv") as archive:
        assert archive.files
