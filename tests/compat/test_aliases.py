"""Each test has a process of its own, since `install` cannot be undone."""

import subprocess
import sys

import pytest

OLD_SCRIPT = """
import sys
import numpy as np
from caffe2.proto import caffe2_pb2
from caffe2.python import brew, core, model_helper, optimizer, workspace
import caffe2.python.rnn_cell
from beside import STEPS

if __name__ == "__main__":
    workspace.GlobalInit(["caffe2", "--caffe2_log_level=0"])
    with core.DeviceScope(core.DeviceOption(caffe2_pb2.CPU)):
        model = model_helper.ModelHelper(name="line")
        y = brew.fc(model, "x", "y", dim_in=1, dim_out=1)
        loss = model.net.AveragedLoss(model.net.SquaredL2Distance([y, "t"], "d"), "loss")
        model.AddGradientOperators([loss])
        optimizer.build_sgd(model, base_learning_rate=0.5)
    x = np.float32([[-1], [1]])
    workspace.FeedBlob("x", x)
    workspace.FeedBlob("t", x * float(sys.argv[1]))
    workspace.RunNetOnce(model.param_init_net)
    workspace.CreateNet(model.net)
    workspace.RunNet(model.net, STEPS)
    print("slope %.2f" % workspace.FetchBlob("y_w").item())
    sys.exit(3)
"""


def python(*arguments, cwd=None):
    return subprocess.run([sys.executable, *arguments], capture_output=True, text=True, cwd=cwd)


def run(code):
    result = python("-W", "error", "-c", code)
    assert result.returncode == 0, result.stderr
    return result.stdout


def test_every_alias_is_the_undamaged_module_itself():
    run("""
import importlib, sys
from netrt.compat import aliases, install
install()
finders = list(sys.meta_path)
install()
assert sys.meta_path == finders
for old, new in aliases.ALIASES.items():
    module = importlib.import_module(old)
    assert module is sys.modules[new], old
    assert module.__name__ == module.__spec__.name == new, old
    assert all(hasattr(module, name) for name in module.__all__), old
""")


def test_only_the_module_that_needs_hypothesis_misses_it():
    output = run("""
import importlib, sys
sys.modules["hypothesis"] = None
from netrt.compat import aliases, install
install()
for old in aliases.ALIASES:
    try:
        importlib.import_module(old)
    except ImportError as error:
        print(old, error.name)
""")
    assert output == "caffe2.python.hypothesis_test_util hypothesis\n"


def test_a_missing_module_is_named_however_it_is_imported():
    output = run("""
import netrt.compat
netrt.compat.install()
for line in ("import caffe2.python.rnn_cel", "from caffe2.python import rnn_cel"):
    try:
        exec(line)
    except ModuleNotFoundError as error:
        print(error)
""")
    message = "netrt does not provide Caffe2's module 'caffe2.python.rnn_cel'"
    first, second = output.splitlines()
    assert first == second and first.startswith(message) and first.endswith("mean 'rnn_cell'?")


def test_a_program_may_add_modules_of_its_own():
    run("""
import sys, types, netrt.compat
netrt.compat.install()
import caffe2.python
mine = sys.modules["caffe2.python.mine"] = types.ModuleType("mine")
from caffe2.python import core, mine as imported
assert imported is mine
""")


def test_install_refuses_to_mix_with_another_caffe2():
    code = "import sys, netrt.compat; sys.modules['caffe2'] = sys; netrt.compat.install()"
    assert "another caffe2 is already imported" in python("-c", code).stderr


@pytest.mark.parametrize("as_module", [False, True])
def test_an_old_script_runs(tmp_path, as_module):
    (tmp_path / "train.py").write_text(OLD_SCRIPT)
    (tmp_path / "beside.py").write_text("STEPS = 20")
    if as_module:
        result = python("-m", "netrt.compat", "-m", "train", "2.5", cwd=tmp_path)
    else:
        result = python("-m", "netrt.compat", tmp_path / "train.py", "2.5")
    assert (result.stdout, result.returncode) == ("slope 2.50\n", 3), result.stderr


@pytest.mark.parametrize(
    ("arguments", "words"), [([], "usage:"), (["-m"], "usage:"), (["gone.py"], "no file 'gone.py'")]
)
def test_a_bad_command_line_gets_one_line(arguments, words):
    result = python("-m", "netrt.compat", *arguments)
    [line] = result.stderr.splitlines()
    assert words in line
    assert result.returncode == 1


def test_a_missing_module_comes_from_the_users_source(tmp_path):
    (package := tmp_path / "caffe2" / "python").mkdir(parents=True)
    (package / "__init__.py").write_text("raise SystemExit('this would load native code')")
    (package / "core.py").write_text("raise SystemExit('netrt has its own')")
    (package / "helper.py").write_text(
        "import numpy as np\nfrom caffe2.python import core\nNET, ONE = core.Net('n'), np.float(1)"
    )
    (tmp_path / "old.py").write_text("from caffe2.python.helper import *\nprint(NET, ONE)")
    assert "set NETRT_CAFFE2_SOURCE" in python("-m", "netrt.compat", "old.py", cwd=tmp_path).stderr
    for folder in ".", "caffe2":
        result = python("-m", "netrt.compat", "--source", folder, "old.py", cwd=tmp_path)
        assert result.stdout == "n 1.0\n", result.stderr
    result = python("-m", "netrt.compat", "--source=nowhere", "old.py", cwd=tmp_path)
    assert "expected Caffe2's source" in result.stderr


def test_an_argument_that_caffe2_ignored_is_a_warning():
    result = python(
        "-c",
        """
import netrt.compat
netrt.compat.install()
from caffe2.python import core, workspace
workspace.FeedBlob("x", [-1.0])
for _ in range(3):
    workspace.RunOperatorOnce(core.CreateOperator("Relu", "x", "y", decay_=1))
print(workspace.FetchBlob("y"))
""",
    )
    assert result.stdout == "[0.]\n" and result.stderr.count("decay_") == 1
