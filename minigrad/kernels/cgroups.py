"""The CPU bandwidth limit of this process under Linux control groups, v1 or v2.

`docker run --cpus`, a Kubernetes CPU limit and systemd's `CPUQuota` set this limit. It does not
change the CPU affinity, and threads in excess of it only make the kernel throttle the process.
"""

import functools
import math
import os
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path

# By file system type, the files whose contents are the quota and then the period, in µs.
_BANDWIDTH_FILES = {"cgroup": ("cpu.cfs_quota_us", "cpu.cfs_period_us"), "cgroup2": ("cpu.max",)}


@functools.cache
def read_cpu_limit(proc_directory: Path = Path("/proc/self")) -> int | None:
    """Return the smallest quota of the process's cgroup and its ancestors, in CPUs and
    rounded up, or None if there is no quota. The result is cached for the lifetime of the
    process."""
    limits = []
    with suppress(OSError):  # not Linux, or /proc is not mounted
        for directory, file_system in _iterate_cgroup_directories(proc_directory):
            with suppress(OSError):  # the CPU controller is not enabled for this cgroup
                contents = [(directory / x).read_text() for x in _BANDWIDTH_FILES[file_system]]
                quota, period = " ".join(contents).split()
                if quota.isdigit():  # no limit is "-1" in v1, and "max" in v2
                    limits.append(math.ceil(int(quota) / int(period)))
    return min(limits, default=None)


def _iterate_cgroup_directories(proc_directory: Path) -> Iterator[tuple[Path, str]]:
    """Yield (directory, file system type) for the process's cgroup and each mounted ancestor.

    cgroups(7) and proc_pid_mountinfo(5) specify the formats of the two files that are read.
    """
    cgroups = {}
    for line in (proc_directory / "cgroup").read_bytes().splitlines():
        _, controllers, path = os.fsdecode(line).split(":", 2)
        if not controllers or "cpu" in controllers.split(","):
            cgroups["cgroup" if controllers else "cgroup2"] = Path(path)
    for line in (proc_directory / "mountinfo").read_bytes().splitlines():
        fields = os.fsdecode(line).split(" ")
        file_system = fields[fields.index("-") + 1]
        if file_system in cgroups:
            # A container may mount only the subtree at `root`. systemd's cgroup names contain
            # backslashes, which mountinfo escapes in octal, as it does spaces.
            root, mount = (x.replace(r"\040", " ").replace(r"\134", "\\") for x in fields[3:5])
            for cgroup in (cgroups[file_system], *cgroups[file_system].parents):
                if cgroup.is_relative_to(root):
                    yield mount / cgroup.relative_to(root), file_system
