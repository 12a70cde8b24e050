"""The tests here run on a fake of CuPy, or with `--hardware` on a real GPU."""

import importlib

import pytest

import netrt.compat.workspace
import netrt.testing.laws  # noqa: F401  # these two count the GPUs when first imported
from netrt import Error
from netrt.devices.device import Device
from tests.gpu.fake import installed


def pytest_addoption(parser):
    parser.addoption("--hardware", action="store_true", help="run tests/gpu on a real GPU")


def pytest_configure(config):
    if config.getoption("--hardware", False):
        try:
            Device(0).arrays  # noqa: B018
        except Error as error:
            pytest.exit(str(error), returncode=1)


def pytest_collection_modifyitems(config, items):
    """Tests of the fake alone say nothing about hardware, and some need a C++ compiler."""
    if config.getoption("--hardware", False):
        config.hook.pytest_deselected(items=[x for x in items if "fake_cupy" in x.fixturenames])
        items[:] = [x for x in items if "fake_cupy" not in x.fixturenames]


@pytest.fixture
def hardware(request):
    return request.config.getoption("--hardware", False)


@pytest.fixture
def fake_cupy():
    """The fake, with two devices, for what only it can tell."""
    with installed() as module:
        yield module


@pytest.fixture
def cupy(request, hardware):
    """The real CuPy with `--hardware`, or else the fake."""
    return importlib.import_module("cupy") if hardware else request.getfixturevalue("fake_cupy")


@pytest.fixture(params=["never", "always"])
def jit(request):
    """Loops interpreted, then compiled."""
    return request.param
