import os

import pytest

from netrt import Error
from netrt.devices import cgroups
from netrt.devices.cores import Allowance, thread_count

V2 = "30 20 0:26 / /cg rw,nosuid shared:4 - cgroup2 cgroup2 rw,nsdelegate"


def v1(top="/"):
    return (
        f"31 20 0:27 {top} /cg/cpu,cpuacct ro master:9 - cgroup cgroup rw,cpu,cpuacct\n"
        f"32 20 0:28 {top} /cg/cpuset ro - cgroup cgroup rw,cpuset\n"
        f"33 20 0:29 {top} /cg/memory ro - cgroup cgroup rw,memory"
    )


def in_v1(group):
    return f"5:cpuset:/other\n4:cpu,cpuacct:{group}\n3:memory:{group}\n0::/"


def limits_v1(group, quota, memory):
    return {
        f"cpu,cpuacct/{group}/cpu.cfs_quota_us": quota,
        f"cpu,cpuacct/{group}/cpu.cfs_period_us": 100000,
        f"memory/{group}/memory.limit_in_bytes": memory,
    }


def limits_v2(group, quota, memory):
    return {f"{group}/cpu.max": f"{quota} 100000", f"{group}/memory.max": memory}


@pytest.fixture
def host(tmp_path, monkeypatch):
    """Makes this a machine of 64 cores, with these control groups."""

    def make(mounts, groups, files):
        files = {f"cg/{name}": text for name, text in files.items()}
        files |= {"proc/self/cgroup": groups, "proc/self/mountinfo": mounts}
        for name, text in files.items():
            (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
            (tmp_path / name).write_text(f"{text}\n")

    monkeypatch.setattr(cgroups, "_ROOT", tmp_path)
    monkeypatch.setattr(os, "sched_getaffinity", lambda _: range(64), raising=False)
    monkeypatch.delenv("NETRT_NUM_THREADS", raising=False)
    return make


HOSTS = {
    "container": (V2, "0::/", limits_v2(".", 200000, 100), 2, [100]),
    "no limits": (V2, "0::/a", limits_v2("a", "max", "max"), 64, []),
    "a part of a core": (V2, "0::/", limits_v2(".", 50000, 100), 1, [100]),
    "above the cores": (V2, "0::/", limits_v2(".", 10**7, 100), 64, [100]),
    "nested": (V2, "0::/a/b", limits_v2("a", 350000, 9) | limits_v2("a/b", 10**6, "max"), 3, [9]),
    "version 1": (
        v1(),
        in_v1("/a/b"),
        limits_v1("a", 400000, 7) | limits_v1("a/b", -1, 8),
        4,
        [8, 7],
    ),
    "container in 1": (v1("/docker/1"), in_v1("/docker/1"), limits_v1(".", 200000, 5), 2, [5]),
    "nested in a container": (
        v1(r"/docker/a\040b"),
        in_v1("/docker/a b/job"),
        limits_v1(".", 800000, 6) | limits_v1("job", 300000, 5),
        3,
        [5, 6],
    ),
    "garbage": ("garbage", "garbage", limits_v2(".", 200000, 100), 64, []),
}


@pytest.mark.parametrize("name", HOSTS)
def test_the_limits_of_the_group_and_of_those_above_it(host, name):
    *files, threads, memory = HOSTS[name]
    host(*files)
    assert (thread_count(), list(cgroups.memory_limits())) == (threads, memory)


def test_a_system_without_control_groups(host):
    assert (thread_count(), list(cgroups.memory_limits())) == (64, [])


def test_the_user_may_exceed_a_quota_but_not_the_cores(host, monkeypatch):
    host(*HOSTS["container"][:3])
    for setting, threads in {"1": 1, "8": 8, "100": 64}.items():
        monkeypatch.setenv("NETRT_NUM_THREADS", setting)
        assert thread_count() == threads
    monkeypatch.setenv("NETRT_NUM_THREADS", "0")
    with pytest.raises(Error, match="NETRT_NUM_THREADS"):
        thread_count()


def test_ranks_divide_only_what_they_share():
    cores, pod = frozenset(range(64)), (0, 1)
    together = [Allowance(cores, {pod: 8})] * 4
    apart = [Allowance(cores, {(0, rank): 8}) for rank in range(4)]
    pinned = [Allowance(frozenset(range(16 * n, 16 * n + 16)), {pod: 12}) for n in range(4)]
    assert [ranks[0].share(ranks) for ranks in (together, apart, pinned)] == [2, 8, 3]
