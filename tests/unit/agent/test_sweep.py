import os
import random

import pytest

from kmatrix.formats.journal import BLOCK, Journal, frame
from kmatrix.formats.mitigations import Bit, Rule
from kmatrix.formats.plan import Settings, round_order
from kmatrix.formats.records import Assigned, Launched, Measured
from kmatrix.formats.workloads import Result, Workload
from kmatrix.linux.errors import Untrusted
from kmatrix.results.history import shortcomings
from tests.unit.fake_machine import FakeMachine, die, every_boot, finished, make_cell, make_plan, refuse


@pytest.fixture
def machine(tmp_path):
    return FakeMachine(tmp_path, make_plan())


def on(machine, step, action, when=lambda: True):
    machine.fault = lambda now: action() if now == step and when() else None


def test_firmware_starts_the_launcher_once_and_cells_jump_in_the_seeded_order(machine):
    history = machine.power_on()
    assert machine.starts == 1
    assert [v.attempt.cell for v in history.recorded_boots] == round_order(7, 0, 3) + round_order(7, 1, 3)
    assert [v.attempt.source for v in history.recorded_boots] == [
        "launcher",
        *(v.cell.name for v in history.recorded_boots[:-1]),
    ]
    assert [len(v.measured) for v in history.recorded_boots] == [2] * 6
    assert history.complete and not shortcomings(history)
    assert any(line.startswith("boot 6 of 6: ") and line.endswith("about 34 s left") for line in machine.said)


def test_booting_a_complete_sweep_changes_nothing(machine):
    machine.power_on()
    before = machine.path.read_bytes()
    machine.power_on()
    assert machine.path.read_bytes() == before


def test_the_wrong_kernel_is_kept_and_marked(machine):
    machine.changes = lambda: {"release": "4.15"} if machine.running == "b" else {}
    history = machine.power_on()
    assert {(v.cell.variant, v.status) for v in history.recorded_boots} == {
        ("a", "ok"),
        ("b", "unverified"),
        ("c", "ok"),
    }
    assert shortcomings(history) == ["k/b is unverified: the release is 4.15, not 6.1-b (2 boots)"]


@pytest.mark.parametrize("step", ["prepare", "measure"])
def test_a_cell_that_never_finishes_is_set_aside_after_five_losses_from_the_launcher(machine, step):
    on(machine, step, die, lambda: machine.running == "b")
    history = machine.power_on()
    losses = [v for v in history.recorded_boots if v.status == "failed"]
    assert sum(v.attempt.source == "launcher" for v in losses) == 5
    assert {v.attempt.call for v in losses} == {"kexec_file_load", "kexec_load"}
    assert finished(history) == every_boot("ac")
    assert shortcomings(history) == ["k/b never finished and was set aside"]


def test_a_cell_that_has_finished_before_loses_only_one_boot_after_ten_losses(tmp_path):
    machine = FakeMachine(tmp_path, make_plan(rounds=3))
    on(
        machine,
        "measure",
        die,
        lambda: machine.running == "b" and machine.history().recorded_boots[-1].attempt.round == 1,
    )
    history = machine.power_on()
    assert sum(v.status == "failed" and v.attempt.source == "launcher" for v in history.recorded_boots) == 10
    assert finished(history) == [boot for boot in every_boot(rounds=3) if boot != (1, "b")]
    assert shortcomings(history) == ["k/b was given up in round 2"]


def test_a_kernel_whose_jumps_all_die_costs_the_next_cell_nothing(tmp_path):
    machine = FakeMachine(tmp_path, make_plan(rounds=12))
    on(machine, "jump", die, lambda: machine.running == "a")
    history = machine.power_on()
    assert finished(history) == every_boot(rounds=12)
    assert not shortcomings(history)


@pytest.mark.parametrize(
    ("step", "action", "losses"), [("load", refuse, 0), ("jump", die, 1), ("jump", refuse, 1)]
)
def test_the_other_kexec_call_is_tried_and_then_kept(machine, step, action, losses):
    on(machine, step, action, lambda: machine.call == "kexec_file_load")
    history = machine.power_on()
    assert finished(history) == every_boot()
    assert len(history.recorded_boots) == 6 + losses
    assert {v.attempt.call for v in history.recorded_boots if v.status == "ok"} == {"kexec_load"}


def test_a_cell_that_no_call_loads_is_set_aside_with_the_refusal(machine):
    on(machine, "load", refuse, lambda: machine.target == "c")
    history = machine.power_on()
    assert finished(history) == every_boot("ab")
    assert all("kexec_load: not today" in v.reason for v in history.recorded_boots if v.cell.variant == "c")


def test_a_cell_that_cannot_kexec_resets_and_loses_nothing(machine):
    on(machine, "load", refuse, lambda: machine.running != "launcher")
    assert len(machine.power_on().recorded_boots) == machine.starts == 6


@pytest.mark.parametrize("step", ["arm", "prepare", "measure", "wake", "load", "jump"])
def test_an_agent_that_crashes_ends_the_sweep_without_a_loop(machine, step):
    on(machine, step, lambda: 1 / 0)
    history = machine.power_on(most_starts=20)
    told = history.stopped + "".join(v.reason for v in history.recorded_boots) + "".join(machine.said)
    assert "the agent failed: ZeroDivisionError" in told


def test_a_launcher_that_keeps_dying_stops_and_can_be_started_again(machine):
    on(machine, "load", die)
    assert "never got as far as a jump" in machine.power_on().stopped
    assert machine.starts == 6
    machine.fault = lambda step: None
    assert finished(machine.power_on()) == every_boot()


def test_a_full_journal_stops_cleanly_however_often_it_is_booted(tmp_path):
    machine = FakeMachine(tmp_path, make_plan(), size=20 * BLOCK)
    for _ in range(4):
        history = machine.power_on()
        assert len(finished(history)) == 3
        assert "partition is full" in history.stopped
        assert not history.damaged


def test_too_little_memory_is_said_before_any_jump(tmp_path):
    machine = FakeMachine(tmp_path, make_plan(workloads=(Workload("big", 1, memory=8 << 30),)))
    assert "too little memory: the sweep needs 8.7 GB, and there is 1.1 GB" in machine.power_on().stopped
    assert not machine.history().recorded_boots


def distrust():
    raise Untrusted("Operation not permitted")


def test_under_lockdown_every_try_is_by_kexec_file_load(machine):
    machine.changes = lambda: {"lockdown": "integrity", "virtual": True, "firmware": "bios"}
    on(machine, "measure", die, lambda: machine.starts < 3)
    history = machine.power_on()
    assert finished(history) == every_boot()
    assert {(v.attempt.call, v.facts.lockdown) for v in history.recorded_boots} == {
        ("kexec_file_load", "integrity")
    }
    assert "panicked, hung" in history.recorded_boots[0].reason


def test_a_cell_with_an_untrusted_signature_is_set_aside_at_once(machine):
    machine.changes = lambda: {"lockdown": "integrity"}
    on(machine, "load", distrust, lambda: machine.target == "c")
    history = machine.power_on()
    assert finished(history) == every_boot("ab")
    (refused,) = (v for v in history.recorded_boots if v.cell.variant == "c")
    assert refused.reason.startswith("k/c has no signature that the running kernel trusts")


def test_a_sweep_of_untrusted_kernels_alone_waits_for_the_key(machine):
    machine.changes = lambda: {"lockdown": "integrity"}
    on(machine, "load", distrust)
    assert "Enrol the key" in machine.power_on().stopped
    machine.fault = lambda step: None
    assert finished(machine.power_on()) == every_boot()


@pytest.mark.parametrize("seed", range(20))
def test_power_cuts_in_the_middle_of_writes_lose_no_finished_boot_and_count_none_twice(machine, seed):
    chance, acknowledged = random.Random(seed), []

    class Cutting(Journal):
        def append(self, record, keep_free=0):
            if chance.random() < 0.08:
                sectors = [frame(record)[at : at + 128] for at in range(0, len(frame(record)), 128)]
                torn = b"".join(part if chance.random() < 0.6 else bytes(128) for part in sectors)
                os.pwrite(self.descriptor, torn, self.end)
                die()
            super().append(record, keep_free)
            acknowledged[:] = finished(machine.history())

    def open_journal(descriptor):
        assert set(acknowledged) <= set(finished(machine.history()))
        return Cutting(descriptor)

    machine.open_journal = open_journal
    history = machine.power_on()
    assert finished(history) == every_boot()
    assert sum("torn or damaged record" in remark for remark in history.remarks()) == len(history.damaged)


def test_a_panic_is_named_from_what_the_kernel_left_behind(machine):
    machine.crash_log = lambda: "<0>[ 3.1] Kernel panic - not syncing: Fatal exception\n<4>[ 3.2] Call Trace:"
    on(machine, "measure", die, lambda: machine.starts == 1)
    lost = machine.power_on().recorded_boots[0]
    assert lost.reason.startswith("the kernel panicked: Fatal exception (")
    assert "Call Trace" in lost.log


@pytest.mark.parametrize(
    ("left_behind", "reason"),
    [
        ({"msrs": {"0x48": 1, "0xc0000080": 0xD01}}, "would inherit MSR 0x48"),
        ({"msrs": {"0x48": 0, "0xc0000080": 0xD01 | 1 << 21}}, "would inherit MSR 0xc0000080"),
        ({"msrs": {}}, "cannot read MSR 0x48"),
        ({"cpus_online": 2, "smt_control": "forceoff"}, "cannot be brought online"),
        ({"five_level": True}, "5-level paging"),
    ],
)
def test_state_that_outlives_kexec_makes_a_cell_reset_instead(tmp_path, left_behind, reason):
    rule = Rule("x", flags=("x",), bits=(Bit("0xc0000080", 21, "it is on"),))
    cells = [make_cell(name, five_level=name == "a") for name in "abc"]
    machine = FakeMachine(tmp_path, make_plan(cells, 4, rules=(rule,)))
    clean = {"msrs": {"0x48": 0, "0xc0000080": 0xD01}}
    machine.changes = lambda: clean | (left_behind if machine.running == "a" else {})
    recorded_boots = machine.power_on().recorded_boots
    assert len(recorded_boots) == 12
    assert {v.attempt.source for v in recorded_boots if v.cell.variant != "a"} <= {"launcher", "k/b", "k/c"}
    assert any(v.attempt.source == "k/b" for v in recorded_boots)
    assert any(reason in line for line in machine.said)


def test_a_reset_before_every_cell_on_request(tmp_path):
    machine = FakeMachine(tmp_path, make_plan(settings=Settings(reset="always")))
    assert [v.attempt.source for v in machine.power_on().recorded_boots] == ["launcher"] * 6


def test_microcode_is_verified_by_revision_and_never_handed_on(tmp_path):
    updates = {"a": {"306c3": (0x28,)}, "b": {"306c3": (0x29,)}, "c": {"50654": (1,)}, "d": {}}
    machine = FakeMachine(tmp_path, make_plan([make_cell(n, microcode=m) for n, m in updates.items()], 3))
    machine.changes = lambda: {"microcode": "0x28"} if machine.running == "a" else {}
    recorded_boots = machine.power_on().recorded_boots
    assert {v.cell.variant: v.reason for v in recorded_boots} == {
        "a": "",
        "b": "the microcode revision is 0x1, not 0x29",
        "c": "the microcode that was asked for has no update for this CPU (306c3)",
        "d": "",
    }
    assert not any(v.attempt.source == "k/a" and v.cell.variant != "a" for v in recorded_boots)


@pytest.mark.parametrize(
    ("settings", "changes", "reason"),
    [
        (Settings(), {"microcode": "0x28"}, "microcode 0x28 is running, not the launcher's 0x1"),
        (Settings(), {"cpus_online": 1}, "only 1 of the machine's 4 CPUs came up"),
        (Settings(), {"cmdline": "quiet"}, "the command line is not the one that was planned"),
        (
            Settings(governor="performance"),
            {"governor": "powersave"},
            "the governor is powersave, not performance",
        ),
        (Settings(turbo=False), {"turbo": True}, "turbo could not be switched off"),
    ],
)
def test_an_unfair_start_is_marked(tmp_path, settings, changes, reason):
    machine = FakeMachine(tmp_path, make_plan("a", 1, settings=settings))
    machine.changes = lambda: changes if machine.cell else {}
    assert [(v.status, v.reason) for v in machine.power_on().recorded_boots] == [("unverified", reason)]


def test_hosts_form_a_latin_square_in_every_round(tmp_path):
    orders = []
    for host in "xyz":
        machine = FakeMachine(tmp_path, make_plan(hosts=tuple("xyz")))
        machine.record(Assigned(host))
        recorded_boots = machine.power_on().recorded_boots
        assert {v.host for v in recorded_boots} == {host}
        orders.append([v.cell.variant for v in recorded_boots])
    assert all(sorted(at_once) == list("abc") for at_once in zip(*orders, strict=True))


def test_a_stick_that_moves_to_another_machine_becomes_another_host(tmp_path):
    machine = FakeMachine(tmp_path, make_plan(hosts=("x",)))
    machine.record(Assigned("x"))

    def move():
        machine.serial = "second"
        die()

    on(machine, "wake", move, lambda: len(machine.history().recorded_boots) == 2)
    history = machine.power_on()
    assert [v.host for v in history.recorded_boots] == ["x"] * 2 + ["x-second"] * 4
    assert "moved to another machine" in history.remarks()[0]


@pytest.mark.parametrize(
    ("wanted", "actual", "taken", "counts"),
    [
        ("0x3", "3", True, True),
        ("010", "8", True, True),
        ("8080,8081", "8080-8081", True, True),
        ("3", "", True, True),
        ("4096", "4096 16384 4194304", True, True),
        ("1000000", "1048576", True, True),
        ("1000", "212", True, False),
        ("10", "0", True, False),
        ("0", "1", True, False),
        ("bbr", "cubic", False, False),
        ("3", "", False, False),
    ],
)
def test_a_sysctl_counts_if_the_kernel_took_it_and_it_is_in_force(tmp_path, wanted, actual, taken, counts):
    machine = FakeMachine(tmp_path, make_plan([make_cell("a", sysctls={"vm.x": wanted})], 1))
    machine.changes = lambda: {"sysctls": {"vm.x": actual}, "sysctls_taken": ("vm.x",) * taken}
    assert machine.power_on().recorded_boots[0].status == ("ok" if counts else "unverified")


def failing(machine, when):
    measure = machine.measure
    machine.measure = lambda plan, w, disk: (
        Measured(Result(w.name, error="no")) if when(w) else measure(plan, w, disk)
    )


def test_a_sweep_in_which_nothing_works_stops_after_round_1_until_it_is_started_again(tmp_path):
    machine = FakeMachine(tmp_path, make_plan(rounds=3))
    failing(machine, lambda workload: True)
    history = machine.power_on()
    assert finished(history) == every_boot(rounds=1)
    assert history.stopped.startswith("every workload failed in every boot of round 1")
    assert finished(machine.power_on()) == every_boot(rounds=3)


def test_one_workload_that_works_in_one_cell_keeps_the_sweep_going(machine):
    failing(machine, lambda workload: (machine.running, workload.name) != ("b", "two"))
    assert finished(machine.power_on()) == every_boot()


@pytest.mark.parametrize(
    ("log", "handed", "unknown"),
    [
        ('[ 0.0] Unknown kernel command line parameters "nopti a-b=1 c", will be passed', (), "a-b=1 c"),
        ("[ 0.0] Unknown command line parameters: c", (), "c"),
        ("", ("a_b", "nopti"), "a-b=1"),
        ("[ 0.0] Malformed early option 'a-b'", (), "a-b=1"),
        ("[ 1.0] nvme: unknown parameter 'x' ignored", (), "nvme.x=1"),
        ("[ 1.0] Failed to set sysctl parameter 'vm.y=2': parameter not found", (), "sysctl.vm.y=2"),
    ],
)
def test_parameters_that_the_kernel_did_not_use_are_named_and_the_boot_counts(tmp_path, log, handed, unknown):
    cell = make_cell("a", parameters=("nopti", "a-b=1", "c", "nvme.x=1", "sysctl.vm.y=2"))
    machine = FakeMachine(tmp_path, make_plan([cell], 1))
    machine.log, machine.changes = lambda: log, lambda: {"handed_to_init": handed}
    (recorded,) = machine.power_on().recorded_boots
    assert (recorded.status, " ".join(recorded.unknown_parameters)) == ("ok", unknown)


@pytest.mark.parametrize(("step", "early"), [("prepare", True), ("measure", False)])
def test_only_a_cell_that_never_came_up_is_retried_with_an_early_console(tmp_path, step, early):
    machine = FakeMachine(tmp_path, make_plan("ab", 1, early_console="earlyprintk=vga"))

    def lose():
        machine.record(Launched("again"))
        die()

    on(machine, step, lose, lambda: machine.starts == 1)
    boots = machine.power_on().recorded_boots
    assert [v.attempt.early_console for v in boots] == [False, early, False]
    assert ["earlyprintk=vga" in v.facts.cmdline for v in boots[1:]] == [early, False]


@pytest.mark.parametrize(
    ("in_use", "can_enter", "resets"), [(False, False, False), (True, True, False), (True, False, True)]
)
def test_the_launcher_leads_out_of_5_level_paging_if_it_can(tmp_path, in_use, can_enter, resets):
    cells = [make_cell("a"), make_cell("b", five_level=False)]
    launcher = make_cell("launcher").boot
    machine = FakeMachine(tmp_path, make_plan(cells, 4, launcher=launcher, launcher_five_level=can_enter))
    machine.changes = lambda: {"cpu_flags": ("la57",), "five_level": in_use and machine.running == "a"}
    history = machine.power_on()
    into_b = [v for v in history.recorded_boots if (v.attempt.source, v.cell.variant) == ("k/a", "b")]
    assert (finished(history), machine.starts > 1) == (every_boot("ab", 4), resets)
    assert {bool(v.attempt.via_launcher) for v in into_b} == (set() if resets else {in_use})
