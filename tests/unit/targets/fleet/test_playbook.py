"""The real Ansible and the real playbook, on stand-in hosts."""

import importlib.util
import json
import os
import select
import subprocess
import sys
import time
from pathlib import Path

import pexpect
import pytest

from kmatrix.cli.main import main
from kmatrix.host.errors import BadInput
from kmatrix.host.files import resource
from kmatrix.packs import sandbox
from kmatrix.targets.fleet.folder import FleetFolder
from kmatrix.targets.fleet.messages import Answer, HostOptions, as_line, in_output
from kmatrix.targets.fleet.playbook import PLAYBOOK, Playbook
from tests.unit.report import made_up
from tests.unit.targets.fleet.stand_ins import StandIns, deeds, make_image

CONTROLLER = [sys.executable, "-m", "tests.unit.targets.fleet.stand_ins", "fleet"]
ODD = "!a b,{{ 7*7 }};$(touch made)'\"/../ü"


@pytest.fixture
def hosts(tmp_path, monkeypatch):
    if obstacle := sandbox.obstacle():
        pytest.skip(obstacle)
    for name in [name for name in os.environ if name.startswith("ANSIBLE_")]:
        monkeypatch.delenv(name)
    for name in ("ANSIBLE_HOME", "XDG_CACHE_HOME"):
        monkeypatch.setenv(name, str(tmp_path / "home"))
    monkeypatch.setenv("PYTHONPATH", str(resource("")))
    monkeypatch.chdir(tmp_path)
    Path("ansible.cfg").touch()
    return StandIns(tmp_path)


def run(*command, status=0):
    done = subprocess.run(command, stdin=subprocess.DEVNULL, capture_output=True, text=True)
    assert done.returncode == status, done.stdout + done.stderr
    return " ".join(f"{done.stdout} {done.stderr}".split())


def script(text, path=Path("script")):
    path.write_text(f"#!/bin/sh\n{text}\n")
    path.chmod(0o755)
    return str(path)


def look(hosts, *options):
    folder = FleetFolder(Path("results"))
    with folder.taken(cancel=False):
        folder.write_order(HostOptions())
        return Playbook([str(hosts.inventory)], options, folder.path).run("look", list(hosts.hosts))


def test_names_and_paths_stay_text_and_unfit_hosts_are_named(hosts):
    odd, plain = hosts.add(ODD, kmatrix_parent="/opt/it's {x} `id`"), hosts.add("plain")
    (odd / "opt/it's {x} `id`").mkdir()
    hosts.add("twin", plain)
    hosts.add("gone", hosts.folder / "nowhere")
    hosts.add("old", kmatrix_python="/bin/true")
    (hosts.add("desk") / "boot_id").write_text(Path("/proc/sys/kernel/random/boot_id").read_text())
    hosts.add("dollar", kmatrix_parent="/opt/$HOME")
    hosts.add("full", kmatrix_parent="/usr")
    image, results = make_image(Path("{{ image }}")), Path("$HOME {{ 7*7 }}")
    options = ["-i", hosts.inventory, "-o", results, "--yes", "--poll", "1s", "--no-rehearsal"]
    said = run(*CONTROLLER, image, *options, status=1)
    for words in (
        "twin: it is the same machine as plain",
        "gone: Failed to connect to the host via ssh",
        "old: it has no Python 3.11",
        "desk: it is the machine that this command runs on",
        "dollar: kmatrix_parent has to be an absolute path with no $",
        "full: Destination /usr not writable",
        f"{ODD}: away (Failed to connect",
    ):
        assert words in said
    assert {boot["host"] for boot in made_up.report(results)["boots"]} == {ODD, "plain"}
    assert (deeds(odd), deeds(plain)) == (["check", "start"],) * 2
    assert not [*hosts.folder.rglob("*kmatrix*"), *Path().rglob("made")]
    assert sorted(path.name for path in results.iterdir()) == [".fleet", "hosts", "report.html"]


def test_a_playbook_of_ones_own_can_import_it(hosts):
    machine = hosts.add("one")
    command = [*CONTROLLER, make_image(Path("sweep.img")), "-i", hosts.inventory, "-o", "results"]
    run(*command, "--dry-run")
    assert not any((machine / "opt").iterdir())
    variables = {"kmatrix_folder": str(Path("results").absolute()), "kmatrix_pause": 0}
    Path("own.yml").write_text(json.dumps([{"import_playbook": str(PLAYBOOK), "vars": variables}]))
    for _ in range(2):
        run(sys.executable, "-m", "ansible", "playbook", "-i", hosts.inventory, "own.yml")
    assert "one complete, 6 of 6 boots" in run(*command)
    assert (deeds(machine), list((machine / "opt").iterdir())) == (["check", "check", "start"], [])


def test_the_users_settings_hold_and_a_cell_is_looked_at_without_python(hosts):
    machine = hosts.add("one")
    (machine / "opt/kmatrix-fleet").mkdir()
    (machine / "opt/kmatrix-fleet/identity").write_text('"name": "one"\n')
    (machine / "opt/kmatrix-fleet/told").write_text("start")
    (machine / "cmdline").write_text("ro kmatrix.system=1234\n")
    call = hosts.folder / "last-call"
    answer = look(hosts)["one"]
    assert (answer.state, answer.name, answer.uptime > 0) == ("running", "one", True)
    assert "StrictHostKeyChecking" not in call.read_text()
    Path("ansible.cfg").write_text(
        "[defaults]\nhost_key_checking = false\nno_log = true\nremote_user = someone\n"
    )
    assert look(hosts, "--timeout", "77", "--tags", "kmatrix_start,kmatrix_remove")["one"].state == "running"
    assert all(word in call.read_text() for word in ("StrictHostKeyChecking=no", "someone", "Timeout=77"))
    assert "read -r boot" in call.read_text()


def test_the_login_shell_need_not_be_sh_and_one_that_runs_nothing_is_quoted(hosts):
    logins = {
        "foreign": 'case $2 in "/bin/sh -c "*) exec /bin/sh "$@" ;; esac; exit 127',
        "closed": "echo Log in as admin",
        "mute": "",
    }
    for name, text in logins.items():
        script(text, hosts.add(name) / "login")
    # It would wait for ever at the first host that fails.
    hosts.add("old", kmatrix_python="/bin/true")
    Path("ansible.cfg").write_text("[defaults]\nenable_task_debugger = true\n")
    foreign, closed, mute, _ = look(hosts).values()
    assert (foreign.state, closed.error, mute.error) == ("bare", "Log in as admin", "it gave no answer")
    assert "--check" in look(hosts, "--check")["foreign"].error


def test_passwords_are_asked_for_once_and_open_a_vault(hosts):
    hosts.add("one", hosts.folder / "{{ hidden }}")
    Path("password").write_text("open sesame")
    Path("vault.yml").write_text("hidden: elsewhere\n")
    run(sys.executable, "-m", "ansible", "vault", "encrypt", "--vault-id", "mine@password", "vault.yml")
    options = ["-i", str(hosts.inventory), "-o", "results", "--dry-run"]
    options += ["--ansible", "-bK", "--vault-id", "mine@prompt", "-e", "@vault.yml"]
    arguments = [*CONTROLLER[1:], str(make_image(Path("sweep.img"))), *options]
    with pexpect.spawn(sys.executable, arguments, timeout=300, encoding="utf-8") as terminal:
        for question, answer in (("BECOME password", "secret"), ("Vault password (mine)", "open sesame")):
            terminal.expect_exact(question)
            terminal.sendline(answer)
        said = terminal.read()
    assert "connect to host elsewhere" in said and "password" not in said
    assert "sudo" in (hosts.folder / "last-call").read_text()


def test_the_environment_is_not_written_down(hosts, monkeypatch, capsys):
    monkeypatch.setenv("TOKEN", secret := os.urandom(8).hex())
    inventory = script(
        'cd "$AWX_ISOLATED_DATA_DIR/../.."; found=$(grep -rl "$TOKEN" . | wc -l)\n'
        """printf '{"all": {"hosts": ["%s-in-%s"]}, "_meta": {"hostvars": {}}}' $TOKEN $found"""
    )
    assert Playbook([inventory], [], Path("results")).hosts(None) == [f"{secret}-in-0"]
    assert not capsys.readouterr().err


def test_ansible_ends_with_a_controller_that_is_killed(hosts, monkeypatch):
    monkeypatch.setenv("TMPDIR", os.getcwd())
    inventory = script("echo $PPID >new; mv new pid; exec sleep 300")
    command = [*CONTROLLER, make_image(Path("sweep.img")), "-i", inventory, "-o", "results"]
    with subprocess.Popen(command) as controller:
        while not Path("pid").exists() and controller.poll() is None:
            time.sleep(0.1)
        ansible = os.pidfd_open(int(Path("pid").read_text()))
        controller.kill()
    assert select.select([ansible], [], [], 60)[0]


@pytest.mark.parametrize(
    ("inventory", "options", "words"),
    [("missing", [], "failed to parse"), ("one,", ["--no-such"], "unrecognized arguments: --no-such")],
)
def test_what_ansible_rejects_is_bad_input_in_its_words(hosts, inventory, options, words):
    with pytest.raises(BadInput, match=words):
        Playbook([inventory], options, Path("results")).hosts(None)


def test_an_inventory_that_is_read_only_in_part_is_refused(hosts):
    """Ansible would go on with both hosts, and take neither for one of `live`."""
    Path("inventory").write_text("[web]\none\n[db]\ntwo\n[live:childern]\ndb\n")
    with pytest.raises(BadInput, match="childern"):
        Playbook(["inventory"], [], Path("results")).hosts("!live")


def test_a_pattern_that_leaves_nothing_out_is_warned_of_and_an_empty_one_refused(hosts, capsys):
    Path("ansible.cfg").write_text("[defaults]\nstrategy = free\nstdout_callback = minimal\n")
    playbook = Playbook(["db,web"], [], Path("results"))
    assert playbook.hosts("!bd") == ["db", "web"]
    assert capsys.readouterr().err.endswith("ignoring: bd\n")
    with pytest.raises(BadInput, match="--limit is empty"):
        playbook.hosts("")


def test_without_the_extra_it_says_how_to_get_it(monkeypatch, capsys):
    monkeypatch.setattr(importlib.util, "find_spec", lambda name: None)
    assert main(["fleet", "sweep.img", "-i", "inventory", "-o", "results"]) == 1
    assert "-m pip install 'ansible-core" in capsys.readouterr().err


def test_an_answer_is_found_among_what_a_login_prints():
    answer = Answer("ready", name="\nkmatrix-fleet {}")
    assert in_output(f"Welcome\r\n{as_line(answer)}\r\nBye") == answer
    assert [in_output(text) for text in ("", "Welcome", as_line(answer)[:-1])] == [None] * 3
