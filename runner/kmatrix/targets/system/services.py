"""The units that carry a sweep from boot to boot, and that bring the usual kernel back whatever happens."""

import os
import sys
from pathlib import Path

from kmatrix.agent.machines.installed import software, systemd
from kmatrix.agent.machines.installed.parts import SERVICE
from kmatrix.agent.machines.installed.state import ALTERED, FOLDER, PARAMETER, STATE, SystemOptions
from kmatrix.formats.plan import Plan
from kmatrix.targets.launch import units
from kmatrix.targets.launch.units import on_host

PROGRAM = f"{FOLDER}/agent.zip"
RESET, TIMER = "kmatrix-system-reset.service", "kmatrix-system-reset.timer"
_SYSCTL = "kmatrix-system-sysctl@{}.service"
_WATCHDOG = "/etc/systemd/system.conf.d/zz-kmatrix-system.conf"
_JUMP_LIMIT = f"{units.FOLDER}/kexec.target.d/zz-kmatrix-system.conf"
_WANTED_BY = {TIMER: "sysinit.target", RESET: "emergency.target", SERVICE: "multi-user.target"}
_HEADING = "# `kmatrix system` wrote this. It goes when the sweep ends, or with `kmatrix system --cancel`.\n"
_RUNNING = "kmatrix-system"


def python() -> str:
    """The one behind a virtual environment."""
    return os.path.realpath(sys.executable)


def longest_boot(plan: Plan, options: SystemOptions) -> float:
    """The seconds after which a cell's agent is taken to be stuck."""
    waits = systemd.BOOT_WAIT + software.UPGRADE_WAIT + (len(plan.workloads) + 1) * options.settle
    return waits + sum(workload.allowance for workload in plan.workloads) + plan.settings.watchdog


def sysctl_parameter(cell: int) -> str:
    """Has a cell's sysctls set before its services start, since many read them only then."""
    return f"systemd.wants={_SYSCTL.format(cell)}"


def install(plan: Plan, options: SystemOptions, watchdog: str) -> None:
    """`watchdog` holds settings for systemd itself. The service comes last, after all that guards it."""
    if watchdog:
        units.write(on_host(_WATCHDOG), f"{_HEADING}[Manager]\n{watchdog}".encode())
    units.write(on_host(_JUMP_LIMIT), (_HEADING + units.SHUTDOWN_LIMIT).encode())
    for number, cell in enumerate(plan.cells):
        if cell.sysctls:
            lines = "".join(f"{name} = {value}\n" for name, value in cell.sysctls.items())
            units.write(on_host(f"{FOLDER}/sysctl-{number}.conf"), lines.encode())
    if any(cell.sysctls for cell in plan.cells):
        units.write(_sysctl_unit(), (_HEADING + _SYSCTL_TEXT).encode())
    texts = {TIMER: _TIMER_TEXT, RESET: _RESET_TEXT, SERVICE: _service_text(longest_boot(plan, options))}
    for name, target in _WANTED_BY.items():
        units.enable(name, target, _HEADING + texts[name])


def paths() -> list[Path]:
    """In the order in which to remove them."""
    linked = (path for name, target in reversed(_WANTED_BY.items()) for path in units.paths(name, target))
    return [*linked, _sysctl_unit(), on_host(_WATCHDOG), on_host(_JUMP_LIMIT)]


def _sysctl_unit() -> Path:
    return on_host(f"{units.FOLDER}/{_SYSCTL.format('')}")


def _service_text(longest: float) -> str:
    """It is not ordered after the services, so that it can tell of one that never starts."""
    return f"""\
[Unit]
Description=Sweep this system with kmatrix
OnFailure={RESET}
RequiresMountsFor={STATE} {units.program(python())}

[Service]
ExecStart={units.program(python())} -IS {PROGRAM}
RuntimeDirectory={_RUNNING}
NotifyAccess=main
RuntimeMaxSec={round(longest)}
OOMScoreAdjust=-1000
OOMPolicy=continue
TasksMax=infinity
TimeoutStopSec=15
"""


# Its conditions never hold on an untouched usual kernel, so it cannot make a loop of reboots.
_RESET_TEXT = f"""\
[Unit]
Description=Go back to the usual kernel, since no kmatrix agent is running
DefaultDependencies=no
IgnoreOnIsolate=yes
ConditionKernelCommandLine=|{PARAMETER}
ConditionPathExists=|{ALTERED}
ConditionPathExists=!/run/{_RUNNING}
SuccessAction=reboot
FailureAction=reboot

[Service]
Type=oneshot
ExecStart=/bin/sh -c "echo 1 >/proc/sys/kernel/kexec_load_disabled"
"""

_TIMER_TEXT = f"""\
[Unit]
Description=Look whether the kmatrix agent is running
DefaultDependencies=no
IgnoreOnIsolate=yes
Conflicts=shutdown.target
Before=shutdown.target

[Timer]
OnActiveSec={systemd.BOOT_WAIT}
OnUnitActiveSec=120
AccuracySec=10
"""

_SYSCTL_TEXT = f"""\
[Unit]
Description=Set the sysctls of a kmatrix variant
DefaultDependencies=no
RequiresMountsFor={FOLDER}
After=systemd-sysctl.service
Before=sysinit.target

[Service]
Type=oneshot
ExecStart=-/lib/systemd/systemd-sysctl {FOLDER}/sysctl-%i.conf
"""
