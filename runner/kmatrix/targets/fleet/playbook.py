"""Running one step of the playbook on some hosts, with the user's own Ansible settings."""

import argparse
import getpass
import importlib.util
import json
import os
import re
import sys
import tempfile
from collections.abc import Callable, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any, Literal

from kmatrix.host import process
from kmatrix.host.console import warn
from kmatrix.host.errors import BadInput, Failure
from kmatrix.targets.fleet.messages import Answer, in_output

PLAYBOOK = Path(__file__).with_name("playbook.yml")
Step = Literal["look", "install", "check", "rehearse", "start", "cancel", "collect", "remove"]
Event = dict[str, Any]

# ansible-runner has it ignore the hangup by which it learns that we were killed. On SIGTERM it
# ends its workers too.
_ANSIBLE = """\
import signal, sys
signal.signal(signal.SIGHUP, lambda *caught: signal.raise_signal(signal.SIGTERM))
from ansible.cli.playbook import main
main(["ansible-playbook", *sys.argv[1:]])
"""
# ansible-runner would override these settings, and host key checking with them.
_THE_USERS = ("ANSIBLE_HOST_KEY_CHECKING", "ANSIBLE_CACHE_PLUGIN", "ANSIBLE_CACHE_PLUGIN_CONNECTION")
# Of an inventory with a fault Ansible would keep the hosts up to there, without their variables and groups.
# Only one of its strategies can run a task once for all hosts.
_FOR_LISTING = {"ANSIBLE_INVENTORY_ANY_UNPARSED_IS_FAILED": "true", "ANSIBLE_STRATEGY": "linear"}
_OUTCOMES = ("runner_on_ok", "runner_on_failed", "runner_on_unreachable")
_NOISE = re.compile(r"\s|$|@@|Traceback")
_COLOUR = re.compile(r"\x1b\[[\d;]*[A-Za-z]")
# In seconds. Listing the hosts can hang only in an inventory's script, or at a question that we do not know.
_LISTING_TIMEOUT = 600
_MOST_LINES = 40


def check_installed() -> None:
    if not all(map(importlib.util.find_spec, ("ansible", "ansible_runner"))):
        raise Failure(
            "`kmatrix fleet` needs Ansible, which is an optional extra",
            f"Install it with: {sys.executable} -m pip install 'ansible-core>=2.19' 'ansible-runner>=2.4'",
        )


class Playbook:
    """`options` go to ansible-playbook as they are."""

    def __init__(self, inventories: Sequence[str], options: Sequence[str], folder: Path) -> None:
        self._options = [*options, *(f"--inventory={inventory}" for inventory in inventories)]
        settings = _settings()
        self._folder, self._passwords = folder, _ask_passwords(options, settings)
        self._callbacks = os.pathsep.join(settings["DEFAULT_CALLBACK_PLUGIN_PATH"])

    def hosts(self, limit: str | None) -> list[str]:
        """In the inventory's order. None is contacted."""
        if limit is not None and not limit.strip(", \t\n"):
            raise BadInput("--limit is empty, which Ansible would take for all hosts", "Give it a pattern.")
        names: list[str] = []

        def note(event: Event) -> None:
            if event["event"] == "runner_on_ok":
                names[:] = event["event_data"]["res"].get("msg", ())

        said = self._run("list", limit, note)
        if not names:
            hint = "Check the inventory, --limit, and Ansible's own options."
            raise BadInput(f"Ansible gives no host to sweep:\n{said}".strip(), hint)
        # Such as of a misspelt name among those that were to be left out.
        if said:
            warn(f"Ansible says:\n{said}")
        return names

    def run(self, step: Step, names: Sequence[str]) -> dict[str, Answer]:
        """An answer for each of the hosts."""
        answers: dict[str, Answer] = {}

        def note(event: Event) -> None:
            if event["event"] in _OUTCOMES:
                name = event["event_data"]["host"]
                answers[name] = _answer(event, answers.get(name, Answer()))

        if not names:
            return {}
        with tempfile.NamedTemporaryFile(prefix="kmatrix-", buffering=0) as limit:
            limit.write(b"\n".join(os.fsencode(_pattern(name)) for name in names))
            said = self._run(step, f"@{limit.name}", note)
        why = f":\n{said}" if said else ". Its --check and --skip-tags do that."
        missing = Answer(error=f"Ansible has passed it over{why}", reached=False)
        return {name: answers.get(name, missing) for name in names}

    def _run(self, step: Step | Literal["list"], limit: str | None, note: Callable[[Event], None]) -> str:
        """Returns the start of what Ansible said by itself."""
        from ansible_runner import Runner, RunnerConfig

        said: list[str] = []

        def handle(event: Event) -> bool:
            """Whether to store it."""
            if event.get("event") in ("verbose", "error", "warning", "runner_on_failed"):
                said[:] = [*said, *_COLOUR.sub("", event.get("stdout", "")).splitlines()][:_MOST_LINES]
            if "event_data" in event:
                note(event)
            return False

        with tempfile.TemporaryDirectory(prefix="kmatrix-") as name, process.in_memory(b"") as unsaved:
            scratch = Path(name)
            # Ansible would expand a $ in the folder's own name.
            (scratch / "folder").symlink_to(self._folder.absolute())
            variables = {"kmatrix_folder": {"__ansible_unsafe": f"{scratch}/folder"}, "kmatrix_step": step}
            config = RunnerConfig(
                name,
                playbook=str(PLAYBOOK),
                project_dir=os.getcwd(),
                passwords=dict(self._passwords),
                envvars={"ANSIBLE_CALLBACK_PLUGINS": self._callbacks},
                settings={"suppress_output_file": True},
                quiet=True,
                timeout=_LISTING_TIMEOUT if step == "list" else 0,
            )
            config.prepare()
            config.command = [sys.executable, "-P", "-W", "ignore", "-c", _ANSIBLE, str(PLAYBOOK)]
            config.command += [
                *self._options,
                f"--tags=kmatrix_{step}",
                f"--extra-vars={json.dumps(variables)}",
            ]
            config.command += [f"--limit={limit}"] if limit else []
            for key in set(_THE_USERS) - set(os.environ):
                config.env.pop(key, None)
            config.env |= {key: os.environ[key] for key in _THE_USERS if key in os.environ}
            config.env |= _FOR_LISTING if step == "list" else {}
            # It saves the command line and the whole environment there, with any secret that they hold.
            Path(config.artifact_dir, "command").symlink_to(f"/proc/self/fd/{unsaved}")
            Runner(config, event_handler=handle).run()
        said = [line for line in said if not any(re.search(asked, line) for asked in self._passwords)]
        # The complaint about an option stands amid the whole usage.
        about_options = [line for line in said if line.startswith("ansible-playbook: error")]
        return "\n".join(f"  {line}" for line in about_options or said if line.strip())


def _pattern(name: str) -> str:
    """Ansible takes a host's exact name before it looks for a pattern, but for these."""
    plain = name == name.strip() and name.isprintable() and not name.startswith(("!", "&"))
    return name if plain else "~" + "".join(f"\\U{ord(letter):08x}" for letter in name) + r"\Z"


def _answer(event: Event, earlier: Answer) -> Answer:
    """`earlier` is what the step's tasks have given so far."""
    result = event["event_data"].get("res", {})
    told = in_output(result.get("stdout", ""))
    if told and (told.error or event["event"] == "runner_on_ok"):
        return replace(told, refusal=bool(told.error))
    # A command that succeeds without an answer was not run, as where a key is tied to another command.
    if event["event"] == "runner_on_ok" and "rc" not in result:
        return earlier
    texts = (result.get("stdout"), result.get("stderr")) if "rc" in result else ()
    text = next((text for text in texts if text and text.strip()), str(result.get("msg", "")))
    # Without the frames of a traceback, or the border around a warning of ssh's.
    lines = [line for line in text.removeprefix("Task failed: ").splitlines() if not _NOISE.match(line)]
    error = "\n".join(lines[-12:]) or "it gave no answer"
    return Answer(error=error, reached=event["event"] != "runner_on_unreachable")


def _ask_passwords(options: Sequence[str], asks: dict[str, Any]) -> dict[str, str]:
    """Once, for all steps. Each is given for Ansible's own question, and is never written down."""
    parser = argparse.ArgumentParser(add_help=False, exit_on_error=False)
    parser.add_argument("-k", "--ask-pass", action="store_true")
    parser.add_argument("-K", "--ask-become-pass", action="store_true")
    parser.add_argument("-J", "--ask-vault-pass", "--ask-vault-password", action="store_true")
    parser.add_argument("-b", "-v", action="count")  # they may stand in one word with those
    parser.add_argument("--vault-id", action="append", default=[])
    try:
        given, _ = parser.parse_known_args(options)
    except argparse.ArgumentError as error:
        raise BadInput(f"--ansible: {error}") from None
    questions = {
        "SSH password: ": given.ask_pass or asks["DEFAULT_ASK_PASS"],
        "BECOME password: ": given.ask_become_pass or asks["DEFAULT_BECOME_ASK_PASS"],
        "Vault password: ": given.ask_vault_pass or asks["DEFAULT_ASK_VAULT_PASS"],
    }
    for vault in (*asks["DEFAULT_VAULT_IDENTITY_LIST"], *given.vault_id):
        label, _, source = vault.rpartition("@")
        questions[f"Vault password ({label or 'default'}): "] = source == "prompt"
    if (asked := [question for question, wanted in questions.items() if wanted]) and not sys.stdin.isatty():
        raise BadInput("there is no terminal to ask for a password on", "Give Ansible a password file.")
    special = {"BECOME password: ": r"^(?!SSH|Vault)\w+ password(\[.*\])?: $"}
    return {special.get(text, re.escape(text) + "$"): getpass.getpass(text) for text in asked}


def _settings() -> dict[str, Any]:
    from ansible.config.manager import ConfigManager
    from ansible.errors import AnsibleError

    names = ("ASK_PASS", "BECOME_ASK_PASS", "ASK_VAULT_PASS", "VAULT_IDENTITY_LIST", "CALLBACK_PLUGIN_PATH")
    try:
        config = ConfigManager()
        return {f"DEFAULT_{name}": config.get_config_value(f"DEFAULT_{name}") for name in names}
    except AnsibleError as error:
        raise BadInput(f"Ansible cannot read its configuration: {error}") from None
