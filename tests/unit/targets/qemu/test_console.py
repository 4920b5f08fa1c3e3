import io

from kmatrix.host import process
from kmatrix.targets.qemu import console


def test_the_log_has_every_line_and_no_secret():
    log = io.BytesIO()
    with process.start(["printf", r"Command line: rd.iscsi.password=hunter2 ro\r\nunfinished"]) as guest:
        lines = list(console.lines(guest, log, 30))
    assert (
        lines
        == log.getvalue().decode().splitlines()
        == ["Command line: rd.iscsi.password=*** ro", "unfinished"]
    )
