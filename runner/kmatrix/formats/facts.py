"""What a running kernel says of itself and its machine, in its own words."""

from dataclasses import dataclass, field


@dataclass(frozen=True)
class Facts:
    """`vulnerabilities` is the sysfs folder by file name. `msrs` holds those that could be read.

    `sysctls_taken` names those whose value the kernel accepted. `handed_to_init` names the boot parameters
    that it passed on to user space.
    """

    release: str
    version: str = ""
    compiler: str = ""
    cmdline: str = ""
    config_sha256: str = ""
    cpu_model: str = ""
    cpu_vendor: str = ""
    cpu_signature: str = ""
    cpu_flags: tuple[str, ...] = ()
    cpu_bugs: tuple[str, ...] = ()
    cpus_online: int = 0
    cpus_present: int = 0
    microcode: str = ""
    memory: int = 0
    virtual: bool = False
    firmware: str = ""
    vulnerabilities: dict[str, str] = field(default_factory=dict)
    smt_control: str = ""
    smt_active: bool | None = None
    clocksource: str = ""
    governor: str = ""
    turbo: bool | None = None
    watchdog: str = ""
    msrs: dict[str, int] = field(default_factory=dict)
    sysctls: dict[str, str] = field(default_factory=dict)
    sysctls_taken: tuple[str, ...] = ()
    handed_to_init: tuple[str, ...] = ()
