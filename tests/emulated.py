"""The pytest plugin of tools/platforms.py, which thins the suite out for a slow emulator."""

import sys
from collections import defaultdict

import pytest

NOT_INSTALLED = {"matplotlib", "mpi4py", "sklearn", "torch"}


def pytest_addoption(parser):
    parser.addoption("--cases", type=int, help="the most cases of a parametrized test")


def pytest_configure():
    sys.meta_path.append(SkipOnImport)


class SkipOnImport:
    @staticmethod
    def find_spec(name, *_):
        if name in NOT_INSTALLED:
            pytest.skip(f"{name} is not installed under emulation", allow_module_level=True)


def pytest_collection_modifyitems(config, items):
    most, cases = config.getoption("--cases"), defaultdict(list)
    for item in items:
        cases[item.nodeid.partition("[")[0]].append(item)
    dropped = set()
    for group in cases.values():
        if group[0].get_closest_marker("slow_if_emulated"):
            dropped.update(group)
        elif most and not group[0].get_closest_marker("platforms"):
            spread = {group[len(group) * (2 * i + 1) // (2 * most)] for i in range(most)}
            dropped.update(set(group) - spread)
    config.hook.pytest_deselected(items=list(dropped))
    items[:] = [item for item in items if item not in dropped]
