"""The memory and CPU time of other processes, from /proc. Elsewhere than Linux, nothing."""

from __future__ import annotations

import os
from contextlib import suppress
from typing import NamedTuple


class Usage(NamedTuple):
    group: int = 0
    seconds: float = 0
    megabytes: int = 0


def usage_of(pid: int | str) -> Usage:
    try:
        with open(f"/proc/{pid}/stat", "rb") as stat:
            fields = stat.read().rpartition(b")")[2].split()
        seconds = sum(map(int, fields[11:15])) / os.sysconf("SC_CLK_TCK")
        return Usage(int(fields[2]), seconds, int(fields[21]) * os.sysconf("SC_PAGE_SIZE") >> 20)
    except (OSError, IndexError):
        return Usage()


def usage_by_group() -> dict[int, Usage]:
    """Each process group's total time, and the memory of its largest member."""
    groups: dict[int, Usage] = {}
    with suppress(OSError):
        for each in map(usage_of, filter(str.isdigit, os.listdir("/proc"))):
            rest = groups.get(each.group, Usage())
            largest = max(each.megabytes, rest.megabytes)
            groups[each.group] = Usage(each.group, each.seconds + rest.seconds, largest)
    return groups
