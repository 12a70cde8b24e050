import importlib.metadata
import os
import subprocess
import sys

from netrt.cli import reference
from tests.cli.models import op, pair


def python(*arguments, **options):
    options = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE, "text": True} | options
    return subprocess.run([sys.executable, *arguments], **options)


def test_the_version(netrt):
    assert netrt("--version") == f"netrt {importlib.metadata.version('netrt')}\n"


def test_the_library_loads_no_click_and_help_no_compiler():
    done = python(
        "-c",
        "import atexit, sys, netrt\n"
        "assert 'click' not in sys.modules\n"
        "heavy = {'llvmlite', 'netrt.compiler', 'onnx', 'safetensors'}\n"
        "atexit.register(lambda: print(heavy.intersection(sys.modules)))\n"
        "from netrt.cli.main import main\n"
        "main(['--help'])",
    )
    assert done.returncode == 0, done.stderr
    assert done.stdout.startswith("Usage: netrt ") and done.stdout.endswith("set()\n")


def test_an_error_is_one_line_in_any_encoding(tmp_path):
    environment = os.environ | {"PYTHONIOENCODING": "cp866"}
    done = python("-m", "netrt", "run", "é", cwd=tmp_path, env=environment)
    assert done.returncode == 1
    assert done.stderr == "netrt: cannot read '\\xe9': there is no such file\n"


def test_a_closed_pipe_is_quiet():
    reader, writer = os.pipe()
    os.close(reader)
    done = python("-m", "netrt", "ops", stdout=writer)
    os.close(writer)
    assert (done.returncode, done.stderr) == (1, "")


def test_ctrl_c_is_quiet(netrt, monkeypatch):
    def interrupt():
        raise KeyboardInterrupt

    monkeypatch.setattr(reference, "listing", interrupt)
    code, _, err = netrt.result("ops")
    assert (code, err.strip()) == (130, "")


def test_wrong_usage_has_a_status_of_its_own(netrt):
    code, _, err = netrt.result("run", "lstm", "--ouput", "x")
    assert code == 2 and "--output" in err


def test_a_warning_is_one_line(netrt):
    pair("model", [op("ConstantFill", [], ["y"], shape=[1], colour=1)])
    warning = "netrt: warning: ConstantFill has no argument 'colour' (it is ignored)\n"
    for command in ("run", "show", "profile"):
        code, _, err = netrt.result(command, "model")
        assert (code, err) == (0, warning)
