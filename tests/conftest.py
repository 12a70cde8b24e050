import os
import signal

import pytest


def pytest_configure():
    # A shell's background job starts with Ctrl-C ignored, and would hand that on to its children.
    signal.signal(signal.SIGINT, signal.default_int_handler)


def pytest_runtest_setup(item):
    if os.name != "posix" and (mark := item.get_closest_marker("posix")):
        pytest.skip(f"needs POSIX: {mark.args[0]}")


@pytest.fixture(autouse=True, scope="session")
def private_compile_cache(tmp_path_factory):
    """Tests neither read nor fill the user's cache."""
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("NETRT_CACHE_DIR", str(tmp_path_factory.mktemp("compiled")))
        yield
