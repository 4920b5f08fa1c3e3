"""Whole sweeps of a fake system, from the command to the usual kernel's return."""

import fcntl
import os
import stat
import subprocess
import sys

import pytest

from kmatrix.agent.machines.installed import activity
from kmatrix.host.errors import BadInput
from kmatrix.linux.errors import Refused
from kmatrix.results.opening import load_history
from kmatrix.targets.launch.guards import program
from kmatrix.targets.system import ending, service
from tests.unit.targets.system import fake_system
from tests.unit.targets.system.fake_system import MATRIX, OTHER, USUAL, lose, once, status_of


def outcomes(history):
    return [boot.status for boot in history.recorded_boots]


def assert_back(host):
    assert (host.boots[-1], host.left_behind(), ending.under_way()) == ("usual", [], False)
    assert (host.registers, host.loaded) == (host.usual_registers, None)


def test_a_sweep_boots_each_cell_and_ends_on_the_usual_kernel(host):
    host.start()
    history = host.run()
    assert outcomes(history) == ["ok"] * 8 and host.boots.count("usual") == 2
    assert {boot.facts.release for boot in history.recorded_boots} == {USUAL, OTHER}
    assert_back(host)
    modes = [stat.S_IMODE(path.stat().st_mode) for path in (host.results, host.results / "journal.bin")]
    assert modes == [0o700, 0o600] and len(list(host.results.glob("logs/*"))) == 8
    assert host.start() is None and not host.started


def test_a_rehearsal_is_one_boot_and_the_sweep_goes_on_from_it(host):
    host.start(rehearsal=True)
    history = host.run()
    assert (outcomes(history), history.stopped) == (["ok"], "the rehearsal is over")
    assert_back(host)
    host.start()
    assert outcomes(host.run()) == ["ok"] * 8


def test_a_cell_keeps_what_the_system_needs_of_its_command_line(host):
    host.start()
    line = next(boot for boot in host.run().recorded_boots if boot.cell.name == "other/nopti").facts.cmdline
    own, _, for_init = line.partition(" -- ")
    wanted = {
        f"BOOT_IMAGE=/boot/vmlinuz-{OTHER}",
        "root=UUID=1",
        "console=ttyS1",
        "init=/sbin/own",
        "panic=2",
    }
    assert wanted < set(own.split()) and "kmatrix.token" in own and for_init == "single"


def test_the_folder_can_be_read_in_mid_sweep(host):
    seen = []
    once(host, "measure", lambda: seen.append(load_history(host.results)), after=3)
    host.start()
    host.run()
    assert seen[0].running and outcomes(seen[0]) == ["ok"] * 3


STEPS = ["measure", "load", "shutdown", "sleep", "systemctl is-system-running", "systemctl start"]


@pytest.mark.parametrize("step", STEPS)
def test_a_loss_at_any_step_is_resumed_from_the_usual_kernel(host, step):
    host.start()
    once(host, step, lose, after=2)
    history = host.run()
    assert outcomes(history).count("ok") == 8 and host.boots.count("usual") == 3
    assert all("panicked" in boot.reason for boot in history.recorded_boots if boot.status != "ok")
    assert sum("resuming in 60 s, with 11 more" in line for line in host.said) == 1
    assert_back(host)


@pytest.mark.parametrize("step", ["measure", "load", "shutdown"])
def test_resumes_are_bounded_and_the_same_command_goes_on(host, step):
    host.start(resumes=3)
    host.during = lambda name: name == step and ending.under_way() and lose()
    assert "--resume 3" in host.run().stopped and host.boots.count("usual") == 5
    assert_back(host)
    host.during = lambda name: None
    host.start()
    assert outcomes(host.run()).count("ok") == 8


def test_resets_that_the_sweep_chooses_are_not_counted(host):
    host.start(MATRIX + '[machine]\nreset = "always"\n', resumes=0)
    assert outcomes(host.run()) == ["ok"] * 8 and host.boots.count("usual") == 9


def cancel_and_die(host):
    """Stopping the service ends the agent."""
    assert ending.cancel(host)
    raise SystemExit


@pytest.mark.parametrize("after", [0, 2])
@pytest.mark.parametrize("step", ["measure", "load", "sleep", "systemctl start"])
def test_cancelling_at_any_step_leads_to_the_usual_kernel(host, step, after):
    host.start()
    boots = []
    once(host, step, lambda: (boots.append(len(host.boots)), cancel_and_die(host)), after=after)
    history = host.run()
    assert history.stopped == "it was cancelled" and not history.position.pending
    assert set(host.boots[boots[0] :]) <= {"usual"}
    assert_back(host)


def test_cancelling_during_the_shutdown_turns_the_jump_into_a_reboot(host):
    host.start()
    once(host, "shutdown", lambda: ending.cancel(host))
    assert host.run().stopped == "it was cancelled" and host.boots == ["usual"] * 2
    assert_back(host)


def test_a_cancel_that_got_no_further_than_its_mark_is_finished_by_the_next_boot(host):
    host.start()
    once(host, "shutdown", lambda: host.write({ending.CANCELLED[1:]: ""}))
    assert outcomes(host.run()) == ["failed"] and len(host.boots) == 3
    assert_back(host)


def test_cancelling_nothing_touches_nothing(host):
    host.during = lambda step: pytest.fail(step)
    assert not ending.cancel(host)


def test_registers_of_the_usual_kernel_reach_no_cell_and_come_back(host):
    host.usual_registers = {"0x48": 1}
    host.registers = dict(host.usual_registers)
    # As with legacy IBRS, which the kernel sets again whenever it is entered.
    host.during = lambda step: (
        step == "shutdown" and "nospectre_v2" not in host.cmdline and host.registers.update({"0x48": 1})
    )
    host.start(MATRIX.replace("pti = [false, true]", 'spectre_v2 = [false, "auto"]'))
    history = host.run()
    assert outcomes(history) == ["ok"] * 8
    assert {b.facts.msrs["0x48"] for b in history.recorded_boots if "nospectre_v2" in b.facts.cmdline} == {0}
    assert_back(host)


def test_a_usual_kernel_whose_registers_were_cleared_for_nothing_is_reset(host):
    host.usual_registers = {"0x48": 1}
    host.registers = dict(host.usual_registers)
    host.start()
    once(host, "load", lambda: cancel_and_die(host))
    host.run()
    assert host.boots == ["usual"] * 2
    assert_back(host)


def test_kernels_that_cannot_be_loaded_end_the_sweep_without_a_boot(host):
    def refuse(step):
        if step == "load":
            raise Refused("no")

    host.start()
    host.during = refuse
    assert len(host.run().position.progress.set_aside) == 4 and host.boots == ["usual"]
    assert_back(host)


@pytest.mark.parametrize(
    ("upgrade", "told"),
    [
        (lambda host: host.write({"var/lib/dpkg/status": status_of({"nginx": "1.24"})}), "from 1.22 to 1.24"),
        (lambda host: host.write({f"boot/initrd.img-{OTHER}": "new"}), f"initrd.img-{OTHER} was replaced"),
        (lambda host: (host.root / f"boot/vmlinuz-{OTHER}").unlink(), "was removed"),
    ],
)
@pytest.mark.parametrize("step", ["measure", "shutdown"])
def test_an_upgrade_ends_the_sweep_and_its_boot_does_not_count(host, step, upgrade, told):
    host.start()
    once(host, step, lambda: upgrade(host), after=2)
    history = host.run()
    assert outcomes(history) == ["ok", "ok", "failed"] and told in history.stopped
    assert_back(host)


def test_a_sweep_does_not_go_on_after_an_upgrade(host):
    host.start()
    once(host, "measure", lambda: cancel_and_die(host), after=1)
    host.run()
    assert "another matrix" in host.refusal(MATRIX.replace("rounds = 2", "rounds = 3"))
    host.write({"var/lib/dpkg/status": status_of({"nginx": "1.24"})})
    assert "has changed since" in host.refusal()


def test_there_is_no_shutdown_while_a_package_manager_works(host):
    host.write({"var/lib/dpkg/lock-frontend": ""})
    with (host.root / "var/lib/dpkg/lock-frontend").open("w") as lock:
        host.start()
        once(host, "measure", lambda: fcntl.lockf(lock, fcntl.LOCK_EX))
        once(host, "sleep 1", lambda: host.said.append("unlocked") or lock.close(), after=1)
        # Closing any descriptor of the file would drop this process's own lock.
        once(host, "shutdown", lambda: lock.closed or pytest.fail("in mid-upgrade"), after=1)
        assert outcomes(host.run()) == ["ok"] * 8


def test_another_default_kernel_ends_the_sweep(host):
    host.start()
    once(host, "measure", lambda: setattr(host, "usual", OTHER) or lose())
    assert f"came back on {OTHER}" in host.run().stopped
    assert_back(host)


def test_a_failed_unit_voids_a_boot_unless_it_had_failed_before(host):
    host.failed = ["old.service"]
    host.start()
    once(host, "measure", lambda: host.failed.append("nginx.service"), after=1)
    once(host, "shutdown", host.failed.pop, after=2)
    history = host.run()
    assert outcomes(history) == ["ok", "unverified"] + ["ok"] * 6
    assert history.recorded_boots[1].reason == "the unit nginx.service has failed"
    assert history.recorded_boots[0].measured[0].result.notes == {
        "units that had failed before": "old.service"
    }


def test_a_machine_that_stays_busy_counts_no_boot_and_stops_after_a_round(host, capsys):
    host.load = 0.6
    host.start()
    assert "60% of a CPU" in capsys.readouterr().err
    history = host.run()
    assert outcomes(history) == ["unverified"] * 4 and "no boot of round 1" in history.stopped
    assert "stayed busy for 3 min before the workloads: 60%" in history.recorded_boots[0].reason
    assert_back(host)


def test_a_machine_is_waited_for_until_it_is_quiet(host):
    host.start()
    host.load = 1.0
    once(host, "sleep", lambda: setattr(host, "load", 0.0), after=5)
    once(host, "measure", lambda: host.load and pytest.fail("measured while busy"))
    assert outcomes(host.run()) == ["ok"] * 8


def test_what_nobody_asked_for_during_a_workload_is_told(host):
    def usage(time, starts, **units):
        return activity.Usage(
            time, 0, {name.replace("_", "."): used for name, used in units.items()}, {}, starts
        )

    host.shown = {
        "*.timer": "Id=a.timer\nUnit=scan.service\nLastTriggerUSecMonotonic=1min 45.5s\n\n"
        "Id=b.timer\nUnit=earlier.service\nLastTriggerUSecMonotonic=20s",
        "scan.service": "Id=scan.service\nCPUUsageNSec=4000000000",
        "earlier.service": "Id=earlier.service\nCPUUsageNSec=9000000000",
        "db.service": "Id=db.service\nNRestarts=1",
        "web.service": "Id=web.service\nNRestarts=0",
    }
    before = usage(100, {"db.service": "a", "web.service": "a"}, web_service=1, cron_service=1)
    after = usage(110, {"db.service": "b", "web.service": "b"}, web_service=9, cron_service=3)
    own_session = after._replace(units=after.units | {"session-c1.scope": 5})
    assert list(activity.intrusions(before, own_session, after, 0.05)) == [
        "db.service died and was restarted",
        "cron.service used 20% of a CPU",
        "scan.service used 40% of a CPU",
    ]


def test_a_cell_without_its_journal_resets_and_the_usual_kernel_tidies_up(host):
    host.start()
    once(host, "shutdown", lambda: host.results.rename(host.root / "moved"), after=1)
    with pytest.raises(BadInput, match=r"cannot open .*results"):
        host.run()
    assert len(host.boots) == 4
    assert_back(host)


def test_an_agent_that_is_started_twice_in_a_cell_resets(host):
    def restart():
        raise SystemExit

    host.start()
    once(host, "measure", restart)
    host.run()
    with pytest.raises(SystemExit):
        service.run()
    assert host.target == "reboot.target"


def test_a_default_entry_that_became_a_cells_makes_no_loop(host, monkeypatch):
    host.start()
    once(host, "measure", lambda: monkeypatch.setattr(fake_system, "COMMAND_LINE", host.cmdline) or lose())
    assert "default boot entry" in host.run().stopped
    assert len(host.boots) == 5 and host.left_behind() == []


def test_a_damaged_journal_does_not_keep_the_sweep_on_the_system(host):
    host.start()
    (host.results / "journal.bin").write_bytes(b"damaged")
    assert ending.cancel(host)
    assert_back(host)


def test_a_journal_that_others_can_write_is_not_followed(host):
    host.start()
    (host.results / "journal.bin").chmod(0o666)
    assert not host.run().recorded_boots and "not root's alone" in host.said[-1]
    assert_back(host)


def test_the_agents_copy_needs_no_library_and_refuses_to_run_by_hand(tmp_path):
    (tmp_path / "agent.zip").write_bytes(program(service.__name__))
    done = subprocess.run(
        [os.path.realpath(sys.executable), "-IS", tmp_path / "agent.zip"], capture_output=True
    )
    assert (done.returncode, b"Only `kmatrix system` starts it" in done.stderr) == (2, True)
