import os
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor

from netrt.formats.atomic import replacing
from tests.formats.test_atomic import listing, write

KILLED = """
import os, sys
from netrt.formats.atomic import replacing
with replacing(sys.argv[1]) as draft:
    draft.with_name(".tmp-of-a-library").touch()
    os._exit(9)
"""


def test_the_next_save_removes_what_a_kill_left(tmp_path):
    subprocess.run([sys.executable, "-c", KILLED, tmp_path / "step-1"], timeout=120)
    assert len(listing(tmp_path)) == 1
    write(tmp_path / "step-2")
    assert listing(tmp_path) == ["step-2"]


def test_a_save_that_is_under_way_is_left_alone(tmp_path):
    with replacing(tmp_path / "slow") as draft:
        draft.write_bytes(b"slow")
        write(tmp_path / "quick")
    assert (tmp_path / "slow").read_bytes() == b"slow"


def test_many_saves_to_one_folder_at_once(tmp_path):
    names = [f"{number:03}" for number in range(200)]
    with ThreadPoolExecutor(8) as pool:
        list(pool.map(lambda name: write(tmp_path / name), names))
    write(tmp_path / names[0])
    assert listing(tmp_path) == names


def test_another_hosts_folder_gets_a_day(tmp_path):
    theirs = tmp_path / ".netrt-partial-elsewhere-1"
    theirs.mkdir()
    write(tmp_path / "file")
    assert theirs.exists()
    os.utime(theirs, (1e9, 1e9))
    write(tmp_path / "file")
    assert not theirs.exists()
