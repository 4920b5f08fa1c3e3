"""No format shows a secret that a journal holds."""

from dataclasses import replace

import pytest

from kmatrix.formats.records import Ended
from kmatrix.results.collect import collect
from kmatrix.results.history import shortcomings
from tests.unit.report.made_up import ON_AND_OFF, only, report, run, sweep, with_workload

PARAMETERS = ("rd.iscsi.password=hush-1", "netroot=iscsi:me:hush-2@10.0.0.1", "key_size=256")
MATRIX = """source = "git:https://me:hush-3@example.org/linux.git"
parameters = { db_password = "two hush-4", api_key = 'hush-5' }
"""


def leaky(path, *more):
    def planned(plan):
        plan = with_workload(parameters={"db_password": "two hush-4", "dsn": "pg://me:hush-6@db/x"})(plan)
        return replace(plan, matrix=MATRIX)

    def change(boot):
        boot.log = f'[0.1] Unknown kernel command line parameters "{PARAMETERS[0]}", will be passed'
        boot.facts = replace(boot.facts, sysctls=boot.cell.sysctls)
        boot.result = replace(boot.result, notes={"token": "hush-7", "login": "as me with hush-6"})
        if boot.round == 0 and boot.first_try:
            boot.ended = Ended("failed", "it had no password=hush-8", f"Command line: {' '.join(PARAMETERS)}")
        elif boot.round == 1:
            boot.result = replace(boot.result, error="SECRET=hush-9 is wrong", output="+ mysql -ptwo hush-4")

    off, on = ON_AND_OFF
    on = replace(
        on,
        parameters=(*PARAMETERS, *more),
        boot=replace(on.boot, cmdline=" ".join(PARAMETERS)),
        sysctls={"net.ipv4.tcp_fastopen_key": "hush-10"},
        info=replace(on.info, origin={"source": "git:https://me:hush-3@example.org/linux.git"}),
    )
    return sweep(path, [off, on], change=change, planned=planned, rounds=3)


@pytest.mark.parametrize("form", ["text", "markdown", "html", "json", "csv"])
def test_no_secret_is_shown(tmp_path, form):
    done = run(leaky(tmp_path / "a"), leaky(tmp_path / "b", "pw=hush-11"), "--format", form, "--all")
    assert done.status == 0 and "getppid" in done.out
    assert "hush" not in done.out + done.err


def test_all_else_is(tmp_path):
    found = report(leaky(tmp_path / "a"))
    boot = only(found["boots"], round=3, variant="on")
    assert boot["cmdline"] == "rd.iscsi.password=*** netroot=iscsi:***@10.0.0.1 key_size=256"
    assert boot["parameters"] == boot["cmdline"].split()
    assert boot["unknown_parameters"] == ["rd.iscsi.password=***"]
    assert "example.org/linux.git" in boot["origin"]["source"]


def test_a_secret_that_tells_two_variants_apart_stays_hidden(tmp_path):
    off, on = ON_AND_OFF
    inputs = [sweep(tmp_path / n, [off, replace(on, parameters=(f"pw=hush{n}",))], rounds=1) for n in "12"]
    shown = run(*inputs).out
    assert "on#2" in shown and "hush" not in shown


def test_a_password_printed_bare_is_in_no_collected_log_and_no_complaint(tmp_path, own_cache):
    def change(boot):
        boot.log = "Command line: " + boot.cell.boot.cmdline
        boot.result = replace(boot.result, error="no login with hush-1", output="+ redis-cli -a hush-1")

    cells = [replace(c, boot=replace(c.boot, cmdline='"rd.iscsi.password=a hush-2" ro')) for c in ON_AND_OFF]
    planned = with_workload(parameters={"password": "hush-1"})
    history = collect(sweep(tmp_path / "j", cells, change=change, planned=planned), tmp_path / "out")
    text = "".join([*shortcomings(history), *(log.read_text() for log in tmp_path.glob("out/logs/*"))])
    assert "redis-cli -a ***" in text
    assert "hush" not in text
