"""The real loop and the real register code, on described CPUs, with each kernel's own code choosing what to
write. The measure of a fair boot is the same kernel started by firmware."""

import contextlib
import errno
from dataclasses import replace
from types import SimpleNamespace

import pytest

from kmatrix.agent import registers
from kmatrix.formats.blob import Blob
from kmatrix.formats.plan import BootFiles, KernelInfo, Settings
from kmatrix.formats.workloads import Workload
from kmatrix.image.cmdline import launcher_cmdline
from kmatrix.linux.cpu import msr
from kmatrix.mitigations.table import rules
from kmatrix.plan.cells import parameters_for
from kmatrix.plan.table import load_table
from kmatrix.report.sections import resets
from tests.oracle import cpus, sources
from tests.oracle.cpus import CPUS, GUESTS, METAL
from tests.oracle.kernel import TREES, kernel
from tests.unit.fake_machine import FakeMachine, die, make_cell, make_plan
from tests.unit.plan.matrices import STOCK, load

pytestmark = pytest.mark.parametrize("tree", TREES)

DEFAULT_AND_OFF = "[variants.default]\n[variants.off]\nmitigations = false\n"
MORE = """
[variants.ssbd]
ssbd = true
[variants.stibp]
spectre_v2_user = true
[variants.retpoline]
retpoline = true
[variants.tsx]
tsx = true
"""
UNRET = ("MITIGATION_UNRET_ENTRY", "CPU_UNRET_ENTRY")
DESCRIBED = [*METAL, *GUESTS]


def state(boot):
    """Older kernels ask for a serializing LFENCE even on CPUs that have no other."""
    idle = {cpus.DE_CFG: 2} if "LFENCE_RDTSC" in boot.cpu.features else {}
    values = [{n: value & ~idle.get(n, 0) for n, value in each.items()} for each in boot.registers]
    return values, boot.vulnerabilities


class Simulated(FakeMachine):
    """Two CPUs. `host` is the boot whose registers `launch` would hand to the launcher."""

    locked, host = False, None

    def __init__(self, folder, monkeypatch, cpu, tree, variants=DEFAULT_AND_OFF, kernels=None, rounds=4):
        matrix = load(folder, STOCK + variants)
        self.cpu, self.kernels, cells = cpu, {"launcher": kernel(tree)}, []
        for name, built in (kernels or {"k": kernel(tree)}).items():
            for variant in (cell.variant for cell in matrix.cells):
                words = parameters_for(variant, matrix.table, built.config, ())
                info, boot = (
                    KernelInfo(name, options=built.config),
                    BootFiles(Blob(0, 0), (), " ".join(words)),
                )
                cell = make_cell(variant.name, kernel=name, info=info, boot=boot, parameters=words)
                cells.append(replace(cell, choices=variant.choices))
            self.kernels[name] = built
        launcher = BootFiles(Blob(0, 0), (), launcher_cmdline("image", Settings(), matrix.table))
        self.plan = make_plan(cells, rounds, rules=rules(matrix.table), launcher=launcher)
        super().__init__(folder, replace(self.plan, workloads=(Workload("one", 1),)))
        self.boot, self.unfair = None, []
        self.readable = lambda cpu, number: True
        self.holds = lambda cpu, number: True
        files = SimpleNamespace(pread=self.rdmsr, pwrite=self.wrmsr, sched_getaffinity=lambda _: {0, 1})
        files.sched_setaffinity = lambda _, allowed: setattr(self, "pinned", min(allowed))
        monkeypatch.setattr(msr, "os", files)
        monkeypatch.setattr(msr, "sysfs", SimpleNamespace(cpus=lambda _: [0, 1], real=str))
        monkeypatch.setattr(msr, "libc", SimpleNamespace(call=self.prctl))
        monkeypatch.setattr(msr, "open", self.open_device, raising=False)

    def start(self, name, cmdline, inherited):
        self.boot = self.kernels[name].boot(self.cpu, cmdline, inherited)
        self.values = [dict(values) for values in self.boot.registers]

    def open_journal(self, descriptor):
        if self.starts != getattr(self, "started", 0):
            self.started = self.starts
            self.start("launcher", self.plan.launcher.cmdline, self.host.registers if self.host else ())
        return super().open_journal(descriptor)

    def jump(self, cell):
        self.start(cell.kernel, self.next_cmdline, self.values)
        if cell.variant:
            fresh = self.kernels[cell.kernel].boot(self.cpu, cell.boot.cmdline)
            if state(fresh) != state(self.boot):
                self.unfair.append(self.loaded.token)
        super().jump(cell)

    def open_device(self, path, *_, **__):
        return contextlib.nullcontext(SimpleNamespace(fileno=lambda: int(path.split("/")[3])))

    def rdmsr(self, cpu, size, number):
        if number not in self.values[cpu] or not self.readable(cpu, number):
            raise OSError(errno.EIO, "no such register")
        return self.values[cpu][number].to_bytes(size, "little")

    def wrmsr(self, cpu, data, number):
        if self.locked:
            raise OSError(errno.EPERM, "locked down")
        undone = number == cpus.SPEC_CTRL and self.boot.writes_spec_ctrl_on_entry
        if self.holds(cpu, number) and not undone:
            self.values[cpu][number] = int.from_bytes(data, "little")

    def prctl(self, *_):
        """The kernel writes what it gave the CPUs that it started."""
        if self.boot.writes_spec_ctrl_on_switch:
            self.values[self.pinned][cpus.SPEC_CTRL] = self.boot.registers[1][cpus.SPEC_CTRL]

    def facts(self, plan, cell=None):
        facts = replace(self.boot.facts(), release=self.cell.kernel if self.cell else "launcher")
        facts = replace(facts, memory=1 << 30, lockdown="integrity" * self.locked)
        return registers.with_values(facts, plan.rules, *msr.read(registers.to_read(plan.rules, facts)))

    def write_registers(self, changes):
        super().write_registers(changes)
        msr.write(changes)

    def sweep(self):
        """No unfair boot may count. Gives the reasons of the unverified, of resets and of ways round."""
        history = self.power_on()
        assert history.complete or self.to_host, history.stopped
        boots = history.recorded_boots
        assert not [
            boot.cell.name for boot in boots if boot.status == "ok" and boot.attempt.token in self.unfair
        ]
        unverified = {boot.reason for boot in boots if boot.status == "unverified"}
        return unverified, set(resets.resets([history])), set(resets.via_launcher([history]))


@pytest.fixture
def simulate(tmp_path, monkeypatch, tree):
    return lambda cpu, *more, **changes: Simulated(tmp_path, monkeypatch, CPUS[cpu], tree, *more, **changes)


@pytest.mark.parametrize("launched", [False, True])
@pytest.mark.parametrize("cpu", DESCRIBED)
def test_default_against_off_needs_no_reset(simulate, tree, cpu, launched):
    machine, default = simulate(cpu), kernel(tree).boot(CPUS[cpu])
    if launched:
        machine.to_host, machine.host = True, kernel(tree).boot(CPUS[cpu], "spec_store_bypass_disable=on")
    unverified, _, ways_round = machine.sweep()
    assert (unverified, machine.starts, machine.history().complete) == (set(), 1, True)
    assert bool(ways_round) == default.writes_spec_ctrl_on_entry


@pytest.mark.parametrize("cpu", DESCRIBED)
def test_nor_does_any_other_control(simulate, cpu):
    machine = simulate(cpu, DEFAULT_AND_OFF + MORE, rounds=3)
    machine.sweep()
    assert (machine.unfair, machine.starts) == ([], 1)


@pytest.mark.parametrize("cpu", DESCRIBED)
def test_under_lockdown_only_automatic_ibrs_needs_a_reset(simulate, tree, cpu):
    machine = simulate(cpu)
    machine.locked = True
    unverified, reasons, _ = machine.sweep()
    assert unverified == set()
    assert bool(reasons) == bool(kernel(tree).boot(CPUS[cpu]).registers[0][cpus.EFER] >> 21 & 1)
    assert all("automatic IBRS is on" in reason and "lockdown" in reason for reason in reasons)
    assert "failed" not in {boot.status for boot in machine.history().recorded_boots}


@pytest.mark.parametrize("cpu", ["skylake", "ice-lake", "zen2", "zen4"])
def test_after_launch_from_a_locked_down_host_a_boot_is_fair_or_marked(simulate, tree, cpu):
    machine = simulate(cpu)
    machine.locked, machine.to_host, machine.host = True, True, kernel(tree).boot(CPUS[cpu])
    unverified, _, _ = machine.sweep()
    assert bool(unverified) == bool(machine.host.registers[0][cpus.EFER] >> 21 & 1)
    assert machine.history().complete


@pytest.mark.parametrize("locked", [False, True])
def test_a_kernel_without_return_thunks_does_not_inherit_zen_2s_bit(simulate, tree, locked):
    machine = simulate("zen2", kernels={"k": kernel(tree), "bare": kernel(tree, *UNRET)})
    machine.locked = locked
    unverified, reasons, _ = machine.sweep()
    assert (reasons, bool(machine.unfair)) == (set(), locked)
    assert all("MSR 0xc00110e3 bit 1" in reason for reason in unverified)


def test_what_the_next_kernel_writes_itself_is_left_alone(simulate):
    machine, written = simulate("cascade-lake"), set()
    machine.holds = lambda cpu, number: written.add(number) or True
    machine.sweep()
    assert written == {cpus.SPEC_CTRL}


@pytest.mark.parametrize("deaf", [0, 1])
def test_a_write_that_does_not_hold_on_one_cpu_ends_in_a_reset(simulate, deaf):
    machine = simulate("zen4")
    machine.holds = lambda cpu, number: cpu != deaf
    unverified, reasons, _ = machine.sweep()
    assert unverified == set()
    # The launcher's start of the second CPU clears its registers.
    assert ["could not be put back" in reason for reason in reasons] == [True] * (deaf == 0)


def test_a_cell_that_cannot_read_goes_by_way_of_the_launcher(simulate):
    machine = simulate("ice-lake")
    machine.readable = lambda cpu, number: machine.running != "default" or cpu == 0
    unverified, reasons, (way,) = machine.sweep()
    assert (unverified, reasons) == (set(), set())
    assert "cannot read MSR 0x122, 0x123, 0x48" in way


@pytest.mark.parametrize("launched", [False, True])
def test_where_no_kernel_can_read_there_is_a_reset_or_no_verified_boot(simulate, tree, launched):
    machine = simulate("ice-lake")
    machine.readable = lambda cpu, number: False
    machine.to_host, machine.host = launched, kernel(tree).boot(CPUS["ice-lake"]) if launched else None
    unverified, reasons, _ = machine.sweep()
    assert bool(unverified) == launched
    assert machine.starts > 1 or "cannot read MSR 0x48" in machine.history().stopped
    assert all("cannot read MSR 0x48" in reason for reason in reasons)


@pytest.mark.parametrize("step", ["write", "load", "jump"])
def test_a_power_cut_in_the_launcher_on_the_way_loses_one_attempt(simulate, step):
    machine = simulate("skylake", DEFAULT_AND_OFF.replace("default]\n", 'default]\nspectre_v2 = "ibrs"\n'))
    passing = lambda: machine.starts == 1 and "kmatrix.passing" in getattr(machine, "cmdline", "")  # noqa: E731
    machine.fault = lambda now: die() if now == step and passing() else None
    machine.sweep()
    (lost,) = (boot for boot in machine.history().recorded_boots if boot.status != "ok")
    assert "by way of the launcher" in lost.reason
    assert machine.history().position.finished == 8


def test_a_bit_from_the_matrix_is_cleared_with_those_of_the_table(tree):
    own = {"spectre_v2": {"bits": [{"msr": 0xC001, "bit": 3, "meaning": "it is on", "cleared": "always"}]}}
    facts = kernel(tree).boot(CPUS["ice-lake"], "mitigations=off").facts()
    facts = replace(facts, msrs=facts.msrs | {"0xc001": 0xFF, "0x48": 1})
    found = registers.to_clear(rules(load_table(own)), facts, launched=False)
    assert found == {"0xc001": msr.Change(8), "0x123": msr.Change(0x11)}


@pytest.mark.optin
@pytest.mark.parametrize("cpu", DESCRIBED)
def test_kernels_of_all_ages_follow_each_other_without_a_reset(simulate, cpu):
    machine = simulate(cpu, kernels={name: kernel(name) for name in sources.PACKAGES}, rounds=2)
    unverified, _, _ = machine.sweep()
    assert (unverified, machine.starts) == (set(), 1)
