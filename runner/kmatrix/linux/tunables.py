"""What a workload can set in the kernel, and putting it back before the next."""

import contextlib
import os
import re
import stat

from kmatrix.linux import libc, sysfs
from kmatrix.linux.facts import CLOCKSOURCE
from kmatrix.linux.sysfs import CPU

# The scheduler's settings have been in debugfs since Linux 5.13. Its usual place is left to the workloads,
# so it is mounted in the folder that the agent keeps from them.
_DEBUG = "/.kmatrix/debugfs"
# In the order in which they are put back: a CPU's files come with the CPU, and huge pages move sysctls.
_PLACES = (
    f"{CPU}/smt/control",
    f"{CPU}/cpu[0-9]*/online",
    f"{CPU}/[ai]*_pstate/*",
    f"{CPU}/cpufreq/**",
    f"{CPU}/cpuidle/current_governor",
    f"{CPU}/cpu[0-9]*/cpuidle/state*/disable",
    f"{CPU}/cpu[0-9]*/power/energy_perf_bias",
    f"{CPU}/cpu[0-9]*/power/pm_qos_resume_latency_us",
    CLOCKSOURCE,
    "/sys/kernel/mm/**",
    "/sys/kernel/rcu_*",
    "/sys/devices/virtual/workqueue/cpumask",
    f"{_DEBUG}/sched_features",
    f"{_DEBUG}/sched/*",
    f"{_DEBUG}/sched/numa_balancing/*",
    "/sys/module/*/parameters/*",
    "/sys/block/[!l]*/queue/*",
    "/sys/class/net/lo/flags",
    "/sys/class/net/lo/mtu",
    "/sys/class/net/lo/tx_queue_len",
    "/proc/sys/**",
)
# The kernel changes these by itself, or acts when they are read.
_NO_SETTINGS = (
    r"/proc/sys/(kernel/(ns_last_pid|tainted|\w+_next_id|hung_task_warnings|perf_event_max_sample_rate)"
    r"|vm/(stat_refresh|drop_caches)|net/ipv4/tcp_fastopen_key)"
)
# These can only be compared.
_WATCHED = (f"{CPU}/vulnerabilities/*", f"{CPU}/online", "/proc/swaps")


class Tunables:
    """As they are now."""

    def __init__(self) -> None:
        if not sysfs.ROOT:
            with contextlib.suppress(OSError):  # a kernel can be built without it
                os.makedirs(_DEBUG, exist_ok=True)
                libc.mount("debugfs", _DEBUG, "debugfs")
        found = (path for place in _PLACES for path in sysfs.matching(place))
        paths = [path for path in found if _is_setting(path) and not re.fullmatch(_NO_SETTINGS, path)]
        paths += [path for place in _WATCHED for path in sysfs.matching(place)]
        self._values = {path: sysfs.read(path) for path in paths}

    def put_back(self) -> tuple[list[str], list[str]]:
        """The names of those that had changed, and of those that stay so."""
        changed = left = [path for path, value in self._values.items() if sysfs.read(path) != value]
        # Twice, since one can stand in the way of another, as a lowest frequency does for a highest.
        for _ in range(2):
            for path in left:
                if sysfs.read(path) != (value := self._values[path]) and _is_setting(path):
                    for text in _to_write(path, value):
                        sysfs.write(path, text + "\n")
            left = left and [path for path, value in self._values.items() if sysfs.read(path) != value]
        return list(map(_name, changed)), list(map(_name, left))


def _name(path: str) -> str:
    path = path.replace(_DEBUG, "/sys/kernel/debug")
    return path.removeprefix("/proc/sys/").replace("/", ".") if path.startswith("/proc/sys/") else path


def _to_write(path: str, value: str) -> list[str]:
    """What makes the file read as `value` again."""
    if path.endswith(("/sched/features", "/sched_features")):
        now = sysfs.read(path).split()
        return [feature for feature in value.split() if feature not in now]
    chosen = r"\((\S+)\)" if path.endswith("/sched/preempt") else r"\[(\S+)\]"
    choice = re.search(chosen, value) if "/proc/" not in path else None
    return [choice[1] if choice else value]


def _is_setting(path: str) -> bool:
    try:
        mode = os.stat(sysfs.real(path)).st_mode
    except OSError:
        return False
    return stat.S_ISREG(mode) and mode & 0o600 == 0o600
