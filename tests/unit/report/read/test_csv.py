"""A samples CSV as people and spreadsheets save it."""

import csv
import io
import re

import pytest
from hypothesis import given
from hypothesis import strategies as st

from kmatrix.host.errors import BadInput
from kmatrix.report.read.from_csv import read_csv
from tests.unit.report.made_up import HEADER, columns, report, run, warned

CLEAN = f"""{HEADER}
h,0,6.1,base,w,m,ns,lower,999.5
h,0,6.1,slow,w,m,ns,lower,1100.25
h,1,6.1,base,w,m,ns,lower,1010
h,1,6.1,slow,w,m,ns,lower,1120.125
"""
GERMAN = re.sub(r"\.(\d+)$", r",\1", CLEAN.replace(",", ";"), flags=re.MULTILINE)
LINES = CLEAN.splitlines()

FORMS = {
    "BOM and CRLF": "\ufeff" + CLEAN.replace("\n", "\r\n"),
    "CR": CLEAN.replace("\n", "\r"),
    "semicolons": CLEAN.replace(",", ";"),
    "decimal commas": GERMAN,
    "German thousands": GERMAN.replace("1100", "1.100").replace("1010", "1.010"),
    "French thousands": GERMAN.replace("1100", "1\u202f100").replace("1010", "1 010"),
    "English thousands": CLEAN.replace("1100.25", '"1,100.25"').replace("1010", '"1,010"'),
    "exponent": GERMAN.replace("1100,25", "1,10025E+03"),
    "tabs": CLEAN.replace(",", "\t"),
    "letter case": CLEAN.replace(HEADER, HEADER.title()).replace("lower", "LOWER", 1),
    "empty rows": "\n,,,\n" + CLEAN.replace("\n", "\n,,,,,,,,\n \n"),
    "title": 'sep=;\n"Results; May";;;\n\n' + GERMAN,
    "spaces": CLEAN.replace(",", " , "),
    "quotes": "\n".join('"' + line.replace(",", '","') + '"' for line in LINES),
    "more columns": "\n".join(f"{number or 'id'},{line},," for number, line in enumerate(LINES)),
    "column order": "\n".join(",".join(reversed(line.split(","))) for line in LINES),
    "two files joined": "\n".join([*LINES[:3], HEADER, *LINES[3:]]),
    "one row in another unit": CLEAN.replace("ns,lower,1010", "\xb5s,lower,1.01"),
    "rounds as decimals": CLEAN.replace("h,1,", "h,1.0,"),
}


def saved(tmp_path, text):
    (tmp_path / "mes données.csv").write_bytes(text if isinstance(text, bytes) else text.encode())
    return tmp_path / "mes données.csv"


@pytest.mark.parametrize("form", FORMS)
def test_it_gives_the_clean_result(tmp_path, form):
    assert report(saved(tmp_path, FORMS[form])) == report(saved(tmp_path, CLEAN))


@pytest.mark.parametrize(
    ("text", "said"),
    [
        ("title\n\n" + CLEAN.replace("1010", "-3"), "line 6: the value '-3' is negative"),
        (CLEAN.replace("1010", "NaN").replace("999.5", "inf"), "line 4: the value 'NaN' is not a finite"),
        (CLEAN.replace("1010", ""), "line 4: the value '' is not a finite"),
        (CLEAN.replace("1010", "1e300"), "line 4: the value '1e300' is out of range"),
        (CLEAN.replace("ns,lower,1010", "MB,lower,1"), "line 4: w/m has the unit 'MB', but 'ns' on line 2"),
        (
            CLEAN.replace("lower,1010", "higher,1"),
            "line 4: w/m is better when higher, but when lower on line 2",
        ),
        (CLEAN.replace("lower,1010", "lowr,1"), "Did you mean lower?"),
        (CLEAN.replace("999.5", "999,5"), "line 2: 10 fields, where the header has 9"),
        (GERMAN.replace("1010", "10.5"), "line 4: cannot tell the decimal mark of '10.5'"),
        (
            f'{HEADER}\nh,0,k,a,w,m,s,lower,"1,234"\nh,0,k,b,w,m,s,lower,900',
            "line 2: cannot tell the decimal",
        ),
        (CLEAN.replace("h,1,", "h,one,"), "line 4: the round 'one'"),
        (CLEAN.replace("h,1,", ",1,"), "line 4: host is empty"),
        (CLEAN + "Total,,,,,,,,4229\n", "line 6: workload is empty"),
        (CLEAN.replace("better", "direction"), "line 1: the header lacks better"),
        (CLEAN.replace("value", "value,Value"), "names value twice"),
        (CLEAN.encode("utf-16"), "not UTF-8"),
        (HEADER, "no samples"),
        ("", "neither a kmatrix journal nor a header"),
        (bytes(100_000), "no kmatrix journal"),
    ],
    ids=lambda value: repr(value)[-30:],
)
def test_or_a_message_that_names_the_cause(tmp_path, text, said):
    done = run(saved(tmp_path, text))
    assert (done.status, done.out) == (2, "")
    assert said in done.err


def test_a_doubt_that_changes_no_ratio_is_only_warned_of(tmp_path):
    found = report(
        saved(tmp_path, HEADER.replace(",", ";") + "\nh;0;k;a;w;m;s;lower;1.000\nh;0;k;b;w;m;s;lower;1.500")
    )
    assert found["comparisons"][0]["slowdown"] == pytest.approx(1.5)
    assert warned(found, "line 2", "read as decimals")


def test_a_name_in_two_letter_cases_is_pointed_out(tmp_path):
    found = report(saved(tmp_path, CLEAN.replace("base", "Base", 1)))
    assert warned(found, "line 4: the variant base differs from Base only in letter case")


def test_an_accent_is_the_same_however_it_is_encoded(tmp_path):
    composed = CLEAN.replace("base", "bas\xe9")
    assert report(saved(tmp_path, composed.replace("\xe9", "e\u0301", 1))) == report(
        saved(tmp_path, composed)
    )


def test_a_misspelt_metric_does_not_vanish(tmp_path):
    found = report(saved(tmp_path, CLEAN.replace("slow,w,m,", "slow,w,m.,", 1)))
    assert warned(found, "no samples of w/m. for 6.1/base")


def test_a_second_file_is_converted_or_refused(tmp_path):
    first = columns(tmp_path / "a.csv", base=[1000, 1010])
    rows = f"{HEADER}\nh,0,k,slow,w,m,us,lower,1.1\nh,1,k,slow,w,m,us,lower,1.111\n"
    (found,) = report(first, saved(tmp_path, rows))["comparisons"]
    assert (found["unit"], found["slowdown"]) == ("ns", pytest.approx(1.1))
    for other in (rows.replace("us", "cycles"), rows.replace("lower", "higher")):
        done = run(first, saved(tmp_path, other))
        assert done.status == 2 and "line 2: w/m has the unit" in done.err


def test_names_stay_text_in_a_spreadsheet_and_come_back(tmp_path):
    names = ["=1+1", "-insecure", "@SUM(A1)", "+x", "''quoted", 'a,"b"\nc']
    text = io.StringIO()
    csv.writer(text).writerows(
        [HEADER.split(","), *(["h", 0, "k", n, "w", "m", "s", "lower", 1] for n in names)]
    )
    original = report(saved(tmp_path, text.getvalue()))
    exported = run(tmp_path / "mes données.csv", "--format", "csv").out
    assert exported.startswith(HEADER + "\n")
    assert not any(
        cell.startswith(tuple("=+-@")) for row in csv.reader(io.StringIO(exported)) for cell in row
    )
    assert report(saved(tmp_path, exported)) == original


@given(st.integers(0, len(CLEAN)), st.integers(0, 9), st.text(',;"\n\r\0 .-e09²é', max_size=6))
def test_no_damage_gives_a_traceback(tmp_path_factory, start, length, noise):
    path = saved(tmp_path_factory.getbasetemp(), CLEAN[:start] + noise + CLEAN[start + length :])
    try:
        assert all((readings.values >= 0).all() for readings in read_csv(path).readings.values())
    except BadInput as refusal:
        assert path.name in str(refusal)
