import io
import os
import sys
import threading

import pytest

from netrt.compiler import cache
from netrt.compiler.cpu import backend
from tests.compiler.harness import assert_compiles_right
from tests.compiler.test_targets import cell, inputs


@pytest.fixture
def folder(tmp_path, monkeypatch):
    monkeypatch.setenv("NETRT_CACHE_DIR", str(tmp_path / "cache"))
    return tmp_path / "cache"


def test_a_program_from_the_disk_gives_right_results_at_any_length(folder, monkeypatch):
    assert_compiles_right(cell, *inputs(4, 3, 9))
    monkeypatch.setattr(backend, "generate", None)
    assert_compiles_right(cell, *inputs(7, 3, 9))
    with pytest.raises(TypeError):
        assert_compiles_right(cell, *inputs(7, 3, 10))


@pytest.mark.parametrize(
    "damage",
    [
        lambda path: path.write_bytes(b""),
        lambda path: path.write_bytes(path.read_bytes()[:-1]),
        lambda path: path.write_bytes(path.read_bytes()[:-1] + b"?"),
        pytest.param(lambda path: path.chmod(0o666), marks=pytest.mark.posix("permissions")),
        lambda path: (path.unlink(), path.mkdir()),
        pytest.param(
            lambda path: (path.unlink(), os.mkfifo(path)), marks=pytest.mark.posix("named pipes")
        ),
    ],
)
def test_a_damaged_or_exposed_file_is_made_again(folder, damage):
    cache.cached("key", lambda: b"old")
    assert cache.cached("key", lambda: b"new") == b"old"
    damage(*folder.iterdir())
    assert cache.cached("key", lambda: b"new") == b"new"


def test_a_file_under_another_name_is_not_used(folder):
    cache.cached("first", lambda: b"first")
    (first,) = folder.iterdir()
    cache.cached("second", lambda: b"second")
    (second,) = set(folder.iterdir()) - {first}
    first.replace(second)
    assert cache.cached("second", lambda: b"again") == b"again"


@pytest.mark.posix("owners of files")
def test_a_file_of_another_user_is_not_used(folder, monkeypatch):
    cache.cached("key", lambda: b"old")
    owner = os.geteuid()
    monkeypatch.setattr(os, "geteuid", lambda: owner + 1)
    assert cache.cached("key", lambda: b"new") == b"new"


def test_a_folder_that_cannot_be_written_costs_only_time(folder):
    folder.write_text("a file is in the way")
    assert cache.cached("key", lambda: b"code") == b"code"


def test_the_files_used_longest_ago_go(folder, monkeypatch):
    monkeypatch.setattr(cache, "MOST_FILES", 2)
    folder.mkdir()
    (folder / "notes.txt").write_text("not the cache's")
    for key in "abc":
        for path in folder.iterdir():
            os.utime(path, (0, path.stat().st_mtime - 10))
        cache.cached(key, lambda: b"old")
    assert len(list(folder.iterdir())) == 3
    assert [cache.cached(key, lambda: b"new") for key in "cba"] == [b"old", b"old", b"new"]
    assert (folder / "notes.txt").exists()


def test_an_empty_setting_turns_the_cache_off(monkeypatch):
    monkeypatch.setenv("NETRT_CACHE_DIR", "")
    assert [cache.cached("key", lambda code=code: code) for code in (b"1", b"2")] == [b"1", b"2"]


@pytest.mark.parametrize("is_terminal", [False, True])
def test_slow_work_shows_only_on_a_terminal(monkeypatch, is_terminal):
    shown = threading.Event()

    class Screen(io.StringIO):
        def isatty(self):
            return is_terminal

        def write(self, text):
            if "compiling" in text:
                shown.set()

    monkeypatch.setattr(sys, "stderr", Screen())
    monkeypatch.setattr(cache, "_PATIENCE", 0.01)
    answer = cache.cached(
        f"slow {is_terminal}", lambda: bytes([shown.wait(30 if is_terminal else 0.3)])
    )
    assert answer == bytes([is_terminal])
