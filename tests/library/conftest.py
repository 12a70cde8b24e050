import shutil

import pytest

from tests.library.harness import TARGETS


def pytest_runtest_setup():
    if not shutil.which("cc"):
        pytest.skip("needs a C compiler")


@pytest.fixture(params=TARGETS)
def target(request):
    return request.param
