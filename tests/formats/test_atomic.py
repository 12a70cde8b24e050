import errno
import os
import signal
import subprocess
import sys
import threading
from pathlib import Path

import numpy as np
import pytest

from netrt import Error
from netrt.deploy.caffe2.files import read_pair
from netrt.formats.atomic import replacing, replacing_all
from netrt.formats.blob_files import read_blobs, write_blobs


def write(path, data=b"new"):
    with replacing(path) as temporary:
        temporary.write_bytes(data)


def listing(folder):
    return sorted(path.name for path in Path(folder).iterdir())


@pytest.fixture
def old(tmp_path):
    (tmp_path / "old.bin").write_bytes(b"old")
    return tmp_path / "old.bin"


def test_the_file_changes_only_at_the_end(old):
    with replacing(old) as temporary:
        temporary.write_bytes(b"new")
        assert (old.read_bytes(), temporary.suffix) == (b"old", ".bin")
    assert old.read_bytes() == b"new"
    assert list(old.parent.iterdir()) == [old]


def test_no_byte_is_taken_for_the_end_of_a_text_or_of_a_line(old):
    write(old, b"\n\r\n\x1a")
    assert old.read_bytes() == b"\n\r\n\x1a"


def test_a_checkpoint_that_ends_in_ctrl_z_loads(tmp_path):
    write_blobs(tmp_path / "saved", {"b": np.ones(1, np.float32), "w": np.ones(26, np.float32)})
    assert (tmp_path / "saved").read_bytes().endswith(b"\x1a")
    assert read_blobs(tmp_path / "saved").values["w"].tolist() == [1] * 26


def test_an_interruption_leaves_nothing_behind(old):
    with pytest.raises(KeyboardInterrupt), replacing(old) as temporary:
        temporary.write_bytes(b"half")
        raise KeyboardInterrupt
    assert (list(old.parent.iterdir()), old.read_bytes()) == ([old], b"old")


@pytest.mark.posix("permissions")
def test_permissions_are_the_old_ones_or_follow_the_umask(old):
    old.chmod(0o604)
    before = os.umask(0o027)
    try:
        write(old)
        write(old.with_name("fresh"))
    finally:
        os.umask(before)
    assert [path.stat().st_mode & 0o777 for path in (old, old.with_name("fresh"))] == [0o604, 0o640]


@pytest.mark.posix("symbolic links")
def test_a_link_stays_a_link(old):
    link = old.with_name("link")
    link.symlink_to(old)
    write(link)
    assert link.is_symlink()
    assert old.read_bytes() == b"new"


@pytest.mark.posix("named pipes")
def test_a_pipe_is_written_to_and_not_replaced(tmp_path):
    pipe, received = tmp_path / "pipe", []
    os.mkfifo(pipe)
    reader = threading.Thread(target=lambda: received.append(pipe.read_bytes()), daemon=True)
    reader.start()
    write(pipe)
    reader.join(10)
    assert received == [b"new"]
    assert pipe.is_fifo()


@pytest.mark.parametrize(
    ("name", "said"),
    [(".", "it is a folder"), ("no/such", "(No such file|find|found)"), ("a\0", "null")],
)
def test_a_path_that_cannot_be_written(tmp_path, name, said):
    with pytest.raises(Error, match=f"cannot write .*{said}"):
        write(tmp_path / name)


def test_no_file_is_replaced_unless_all_reach_the_disk(old, monkeypatch):
    synced = []

    def sync(descriptor):
        if synced:
            raise OSError(errno.ENOSPC, "No space left on device")
        synced.append(descriptor)

    monkeypatch.setattr(os, "fsync", sync)
    with pytest.raises(Error, match="No space"), replacing_all([old, f"{old}2"]) as paths:
        paths[0].write_bytes(b"new")
    assert (list(old.parent.iterdir()), old.read_bytes()) == ([old], b"old")


SAVES = """
import os, resource, signal, sys
import numpy as np
import netrt
from netrt.deploy.caffe2.files import write_pair
from netrt.deploy.model import Model

def save_both(size):
    workspace, net = netrt.Workspace(), netrt.core.Net("net")
    workspace.feed("w", np.ones(size, np.float32))
    net.Add(["x", "w"], "y")
    model = Model(net.Proto(), {"w": workspace.fetch("w")}, ("x",), ("y",))
    for save in (lambda: write_pair(model, "pair"), lambda: workspace.save("saved.minidb")):
        try:
            save()
        except netrt.Error as error:
            print(error, flush=True)

save_both(3)
resource.setrlimit(resource.RLIMIT_CORE, (0, 0))
resource.setrlimit(resource.RLIMIT_FSIZE, (4096, 4096))
save_both(10_000)
signal.signal(signal.SIGXFSZ, signal.SIG_DFL)  # the same limit now kills in mid-write
save_both(10_000)
"""


@pytest.mark.posix("resource limits")
def test_a_full_disk_or_a_kill_leaves_the_previous_files_whole(tmp_path):
    command = [sys.executable, "-B", "-c", SAVES]
    done = subprocess.run(command, cwd=tmp_path, capture_output=True, text=True)
    assert done.returncode == -signal.SIGXFSZ, done.stderr
    assert done.stdout.count("File too large") == 2
    assert read_pair(tmp_path / "pair").weights["w"].tolist() == [1, 1, 1]
    assert read_blobs(tmp_path / "saved.minidb").values["w"].tolist() == [1, 1, 1]
