"""Scripts with their checks, in both shells that a workload meets."""

import select
import subprocess

import pytest

from kmatrix.agent.workloads.failures import Failures
from kmatrix.host import debian
from kmatrix.initramfs.debian import unpacked_rootfs


@pytest.fixture(scope="module", params=["dash", "ash"])
def shell(request):
    if request.param == "dash":
        return ["dash"]
    root = unpacked_rootfs()
    libraries = ":".join(str(root / folder) for folder in debian.LIBRARY_FOLDERS)
    return [root / debian.LOADER, "--library-path", libraries, root / "bin/busybox", "ash"]


@pytest.fixture
def run(shell, tmp_path):
    """What was found, the status and the output."""
    for name, text in {
        "orphaned": "#!/absent/interpreter",
        "crash": "#!/bin/sh\nulimit -c 0; kill -SEGV $$",
        "library": "fails() { false; echo went on; }",
    }.items():
        (tmp_path / name).write_text(text)
        (tmp_path / name).chmod(0o644 if name == "library" else 0o755)

    def run(script, checked=True):
        failures = Failures()
        command = [*shell, "-c", failures.checked("command", script) if checked else script]
        done = subprocess.run(
            command, cwd=tmp_path, capture_output=True, pass_fds=[failures.writer], timeout=30
        )
        if select.select([failures.reader], [], [], 0)[0]:
            failures.read()
        failures.close()
        assert not failures.unchecked
        return failures.found, done.returncode, done.stdout

    return run


@pytest.mark.parametrize("options", ["", "set -eu; "])
@pytest.mark.parametrize(
    "script",
    [
        "absent",
        "absent 2>/dev/null | tail -n 1",
        "echo | absent | cat",
        "echo | absent",
        "exec 2>&- 9>/dev/null; A=1 absent && echo fine",
        "./orphaned",
        "./library",
        "./crash | cat",
        "env absent",
        "(cd /; exec absent)",
        "exec ./crash | cat",
        "command absent",
        "! absent",
        "false || absent",
        "absent | tail -n 1 || exit 1 # why",
        "for i in 1 2; do absent; echo; done || { echo failed >&2; exit 2; }",
        'die() {\n  echo "$1"\n  exit 1\n}\nabsent | cat || die "it failed"',
        "absent; status=$?; if [ $# ]; then :; fi",
        "while absent; do :; done",
        "if true; then absent; fi",
        "if false; then :; elif false; then :; else absent; fi",
        "for i in 1 2; do absent $i; done | cat",
        "case x in y) ;; (x | z) absent;; esac",
        'echo "@metric n $(absent | wc -l)"',
        "echo `absent`",
        "echo ${unset_name:-$(absent)} $((1 + 0$(true)))",
        "cat <<END\n$(absent)\nEND",
        "absent <<-'END' | cat\n\t'\n\tEND",
        "f() { absent; echo; }; f | cat",
        "f() { absent; }; f || true; f",
        "(cd /; absent; echo) | cat",
        'tool=absent; "$tool" | cat',
        ". ./library; absent | cat",
        "absent & absent & wait",
        "absent & echo $!; wait",
        "./crash & echo $!; wait",
        "absent & wait $!",
        "absent & echo $!; sleep 0.3; exit 0",
    ],
)
def test_a_program_that_does_not_run_is_found(run, options, script):
    found, status, _ = run(f"{options}{script}\necho finished")
    assert found or status in (126, 127, 139)


@pytest.mark.parametrize(
    "script",
    [
        "yes | head -1",
        "set -e; yes | head -1; yes | grep -q y && echo found",
        "echo a | grep -q b\necho $?",
        "absent || true; absent && echo no || echo $?",
        "if absent | cat; then echo yes; fi; if ! absent; then echo no; fi",
        "{ absent; echo in; } || true; x=$(absent) || echo $?",
        'have() { "$1" --version; }; if have absent; then :; fi; f=have; $f absent || echo no',
        "absent\nif [ $? = 127 ]; then echo none; fi",
        'absent; status=$?\nif [ "$status" != 0 ]; then echo none; fi; absent; [ $? = 0 ] || echo none',
        "absent || { echo none; true || exit 1; }; (absent || exit 1) || echo none; absent || exit 0",
        "command -v absent; type absent; hash absent; echo done",
        "timeout -s KILL 0.1 sleep 9; echo $?",
        "sh -c 'exit 3'; expr $? + 1; sh -c 'exit 4'",
        "set -- a 'b c'; expr 1; printf '%s\\n' \"$@\" $#",
        "set -e; ls absent; echo went on",
        "set -e; ls absent && echo no; ! ls /dev/null; echo went on",
        "set -e; f() { ls absent; echo went on; }; f",
        "set -e; . ./library; fails",
        "exec 3>&1; (exec seq 1 >&3; echo no); exec sh -c 'exit 3'; echo no",
        "set -e; eval 'ls absent; echo went on'",
        "sh -c 'echo $$ > pid' & wait $!; test $! = $(cat pid)",
        "sleep 9 & kill $!; wait; sleep 9 & kill $!; false",
        "trap 'echo bye' EXIT; sleep 0 & : $!; exit 5",
        "cat <<A; cat <<'B' # it's | absent\n$((2 * (3 + 4))) \\$(absent) \"\nA\n$(absent)\nB",
        'echo if then } \\; \'a | b\' "$(echo ")")" a#b \\\n  "${x:-it\'s}" ${#x} | cat',
        "echo $(case a in a) echo b;; esac) `echo \\`echo c\\`` $( (echo d) )",
        "for i\ndo :; done; for i in do done; do basename $i; done; until ls /dev/null; do :; done",
        "cat /dev/null 2>&1 >|out; >out; 2>&1 wc -c <out &&\n\n# why\nseq 2 |\n  sort -r",
        "seq 3 | { read a; cat; }; f() ( seq 1 ); f; g ()\n{ seq 2; } >&2; g",
        "echo é\u00a0ü | wc -c",
    ],
)
def test_a_script_does_what_it_did_without_checks(run, script):
    assert run(script) == run(script, checked=False)


def test_what_only_ash_knows_works_there_and_fails_in_dash(run, shell):
    found, _, printed = run("[[ a = a && b = b ]] && seq 1")
    assert (bool(found), printed) == ((True, b"") if shell == ["dash"] else (False, b"1\n"))
    if shell != ["dash"]:
        script = "function f { cat <(seq 2) &>out; }; f; x=abc; echo $'a\\'b' ${x/b/-}; source ./library"
        assert run(script) == ("", 0, b"a'b a-c\n")


def test_a_script_that_is_not_understood_is_left_to_the_shell():
    failures = Failures()
    assert failures.checked("setup", "true\nfi") == "true\nfi"
    assert failures.unchecked == {"setup": "line 2 is not understood"}
    failures.close()
