"""Noticing a program that cannot start or that crashes, where the shell would carry on.

dash has neither pipefail nor a trap for errors, and `set -e` would also stop at a `grep` that finds nothing.
So a check of the status is written behind each command that the script does not test itself.
"""

import fcntl
import os
import re
import signal

from kmatrix.agent.workloads import shell

_CANNOT_START = {126: "cannot be executed", 127: "is missing, or lacks a library or its interpreter"}
_CRASHES = (
    *(signal.SIGILL, signal.SIGTRAP, signal.SIGABRT, signal.SIGBUS),
    *(signal.SIGFPE, signal.SIGSEGV, signal.SIGSYS),
)
_REPORTED = (*_CANNOT_START, *(128 + number for number in (*_CRASHES, signal.SIGKILL)))
# Built into both shells. For some of them 127 is an ordinary answer.
_BUILT_IN = (
    *(":", "[", "alias", "break", "cd", "continue", "echo", "exec", "exit", "export", "false", "getopts"),
    *("hash", "jobs", "kill", "local", "printf", "pwd", "read", "readonly", "return", "set", "shift"),
    *("test", "times", "trap", "true", "type", "ulimit", "umask", "unalias", "unset"),
)
# All on one line, so that the shell's messages count lines as the script does.
_FUNCTIONS = (
    '_kmatrix() {{ set -- "$?" "$1"; case $1${{_kmatrix_tested-}} in {reported}) '
    'echo "$2 $1" >>{pipe};; esac; return "$1"; }}; '
    '_kmatrix_jobs() {{ set -- "$?"; jobs -l >>{pipe}; return "$1"; }}; '
)


class Failures:
    """`found` tells of the first one. With `crashes` unset, only a failure to start counts.

    Shells write to `pipe`. Each begins with an empty line, and `shells` counts those.
    """

    def __init__(self) -> None:
        self.found, self.crashes, self.killed = "", True, False
        self.unchecked: dict[str, str] = {}
        self.reader, writer = os.pipe()
        os.fchmod(writer, 0o666)
        # Scripts are free to use the descriptors up to 9.
        self.writer = fcntl.fcntl(writer, fcntl.F_DUPFD_CLOEXEC, 10)
        os.close(writer)
        self.pipe, self.shells = f"/proc/self/fd/{self.writer}", 0
        self._commands: list[str] = []
        self._checked: dict[tuple[str, str], str] = {}
        self._rest = b""

    def checked(self, step: str, script: str) -> str:
        """A script that does the same, and reports to `pipe`."""
        if (step, script) not in self._checked:
            try:
                self._checked[step, script] = self._with_checks(step, script)
            except ValueError as error:
                # Most likely the shell is going to refuse it, and will say why in its own words.
                self._checked[step, script], self.unchecked[step] = script, str(error)
        return self._checked[step, script]

    def read(self) -> None:
        *lines, self._rest = (self._rest + os.read(self.reader, 1 << 16)).split(b"\n")
        for line in (line.decode(errors="replace") for line in lines):
            self.shells += not line
            if (ours := re.fullmatch(r"(\d+) (\d+)", line)) and int(ours[1]) < len(self._commands):
                self.ended(self._commands[int(ours[1])], int(ours[2]))
            elif done := re.search(r"Done\((\d+)\)", line):
                self.ended("a program in the background", int(done[1]))
            for number in (*_CRASHES, signal.SIGKILL):
                if str(signal.strsignal(number)) in line:
                    self.ended("a program in the background", 128 + number)

    def ended(self, who: str, status: int) -> None:
        """`status` is as a shell gives it, which is 128 more than the number of a fatal signal."""
        self.killed |= status == 128 + signal.SIGKILL
        if status in _CANNOT_START:
            self.found = self.found or f"{who} could not start (status {status}): it {_CANNOT_START[status]}"
        elif status - 128 in _CRASHES and self.crashes:
            self.found = self.found or f"{who} was killed by {signal.Signals(status - 128).name}"

    def close(self) -> None:
        os.close(self.reader)
        os.close(self.writer)

    def _check(self, step: str, command: shell.Command) -> str:
        text = " ".join(command.words)
        self._commands.append(f"`{text if len(text) < 60 else command.words[0][:60]}` in its {step} step")
        return f"_kmatrix {len(self._commands) - 1}"

    def _with_checks(self, step: str, script: str) -> str:
        commands, functions = shell.parse(script)
        commands = [command for command in commands if command.words]
        names = {command.words[0] for command in commands}
        reads_more = bool(names & {".", "source", "eval"})
        # A check puts a subshell between the script and its job, which `kill $!` would hit instead.
        knows_jobs = reads_more or "jobs" in script or bool(re.search(r"\$\{?!|kill.* %", script))
        lists_jobs = "&>" in script or any(c.job and (knows_jobs or c.words[0] == "exec") for c in commands)
        # A job that has been listed is forgotten.
        waits_by_id = any(command.words[0] == "wait" and command.words[1:] for command in commands)
        insertions: list[tuple[int, str]] = []
        for command in commands:
            name = command.words[0]
            if command.tested:
                if name in functions or (functions and "$" in name):
                    insertions.append((command.start, "_kmatrix_tested=yes "))
            elif command.words == ["wait"]:
                if lists_jobs and not waits_by_id:
                    insertions += [(command.start, "{ "), (command.end, "; _kmatrix_jobs; }")]
            elif (
                name == "exec" and command.words[1:] and not (knows_jobs or "$$" in script or "trap" in names)
            ):
                # It would leave no shell to make the check, and here nothing can tell that one stays.
                insertions += [
                    (command.start, "{ ("),
                    (command.end, f") || {self._check(step, command)}; exit; }}"),
                ]
            elif name not in functions and _starts_a_program(command) and not (command.job and knows_jobs):
                # Under `set -e` a subshell would end before `;`, and `||` would lift it inside a function.
                joint = ";" if (reads_more or functions) and not command.nested else " ||"
                insertions += [
                    (command.start, "{ "),
                    (command.end, f"{joint} {self._check(step, command)}; }}"),
                ]
        for at, text in sorted(insertions, reverse=True):
            script = script[:at] + text + script[at:]
        if lists_jobs:
            script = f"trap _kmatrix_jobs EXIT; {script}\n_kmatrix_jobs"
        reported = "|".join(map(str, _REPORTED))
        return _FUNCTIONS.format(reported=reported, pipe=self.pipe) + script


def _starts_a_program(command: shell.Command) -> bool:
    name, *arguments = command.words
    if name == "command":
        return not (arguments and re.fullmatch(r"-p?[vV]p?", arguments[0]))
    return name not in _BUILT_IN
