"""The keys of a matrix file, with their types and limits."""

from typing import Annotated, Any, Literal

from pydantic import ConfigDict, Field

from kmatrix.formats.plan import Settings
from kmatrix.plan.document import Strict
from kmatrix.plan.kernel_spec import KernelTable
from kmatrix.plan.workloads import WorkloadTable

MAX_CELLS = 1000
MAX_ROUNDS = 10_000
MAX_HOSTS = 1000

_MICROCODE = 'Early microcode: "debian:[SUITE/]PACKAGE" or a path.'
_DEFAULT = Settings()


class VariantTable(Strict):
    """These mitigations on or off, these further options and parameters."""

    # The other keys are the names of mitigations, which the matrix itself can add to.
    model_config = ConfigDict(extra="allow")

    kernels: list[str] | None = Field(None, description="The kernels that it applies to. Default: all.")
    compile_out: bool = Field(False, description="Remove what is false in Kconfig, as an -insecure kernel.")
    cmdline: str = Field("", description="Further boot parameters.")
    kconfig: list[str] = Field([], description="Further options, such as CONFIG_HZ_1000=y.")
    sysctl: dict[str, Any] = Field({}, description="Set before the workloads, such as vm.swappiness = 1.")
    microcode: str | Literal[False] | None = Field(None, description=f"{_MICROCODE} false: none.")


class MachineTable(Strict):
    """How the machine is set up on every boot."""

    console: str = Field(
        _DEFAULT.console,
        pattern=r"^([A-Za-z][A-Za-z0-9]{1,15}(,[A-Za-z0-9,]{1,40})?)?$",
        description='The serial port, such as "ttyS1,115200", or "" for the screen alone.',
    )
    governor: str = Field(
        _DEFAULT.governor, pattern=r"^[a-z_]{0,15}$", description='A cpufreq governor, such as "performance".'
    )
    turbo: bool | None = Field(_DEFAULT.turbo, description="Allow or forbid turbo frequencies.")
    pin: list[Annotated[int, Field(ge=0, lt=8192)]] = Field([], description="The CPUs that workloads run on.")
    reset: Literal["auto", "always"] = Field(
        _DEFAULT.reset, description="Reset through firmware where a cell would inherit state, or always."
    )
    watchdog: int = Field(_DEFAULT.watchdog, ge=5, le=3600, description="Seconds until a hang is reset.")
    disk_wait: int = Field(_DEFAULT.disk_wait, ge=1, le=3600, description="Seconds to wait for the disk.")
    modules: list[str] = Field([], description="Further kernel modules to load.")


class MatrixFile(Strict):
    """A kmatrix matrix: kernels times variants, and what to measure on them."""

    model_config = ConfigDict(title="kmatrix matrix file")

    title: str = Field("", max_length=200, description="Heads the report.")
    rounds: int = Field(6, ge=1, le=MAX_ROUNDS, description="How often each cell is booted on each host.")
    until: Literal["settled"] | None = Field(
        None, description="End once each primary comparison has a verdict. rounds is the most: by default 40."
    )
    budget: str | float | None = Field(None, description='End within a time such as "8h", on a whole round.')
    workloads: list[str] = Field(["syscall"], max_length=200, description="What to run on each boot.")
    quick: bool = Field(False, description="Rehearsal sizes for every workload.")
    profile: bool = Field(False, description="Run each workload again under perf, to show where time goes.")
    seed: int | None = Field(None, ge=0, lt=2**53, description="Shuffles the rounds. Default: by content.")
    hosts: list[str] = Field([], max_length=MAX_HOSTS, description="Names of machines that each run it all.")
    launcher: str | list[str] = Field(
        "debian:linux-image-amd64", description="What firmware starts: a binary, or one of the kernels."
    )
    microcode: str = Field("", description=_MICROCODE)
    baseline: str = Field("", description="VARIANT or KERNEL/VARIANT. Default: the first variant.")
    control: bool = Field(False, description="Measure the baseline twice, to show the noise floor.")
    margin: float | str = Field("1%", description='A difference that does not matter, such as "2%".')
    primary: list[str] = Field([], max_length=1000, description="The WORKLOAD/METRIC names that matter.")
    split: Literal["leave-one-out", "one-at-a-time"] | None = Field(
        None, description="Add the variants that split the total cost among the mitigations."
    )
    split_among: list[str] = Field([], description="The mitigations or groups to split among. Default: all.")
    sysctl: dict[str, Any] = Field({}, description="Sysctls for every variant.")
    kernels: dict[str, KernelTable] = Field({}, description="Source trees and ready-made kernels, by name.")
    variants: dict[str, VariantTable] = Field({}, description="Variants, by name.")
    axes: dict[str, list[Any]] = Field({}, description="A variant for every combination of these choices.")
    workload: dict[str, WorkloadTable] = Field({}, description="Own workloads, or changes to built-in ones.")
    mitigation: dict[str, dict[str, Any]] = Field({}, max_length=50, description="New or changed rows.")
    machine: MachineTable | None = None
