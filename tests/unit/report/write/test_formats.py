"""Text, Markdown, HTML and plots."""

import html
import os
import re
import subprocess
from dataclasses import replace
from xml.etree import ElementTree

import pytest
from markdown_it import MarkdownIt
from matplotlib.colors import to_hex

from kmatrix.formats.records import Ended
from kmatrix.host import programs
from kmatrix.report.analysis import analyse
from kmatrix.report.read.inputs import load
from kmatrix.report.write import plots
from tests.unit.report.made_up import cell, factorial, run, sweep

HOSTILE = [
    "<script>alert(1)</script>",
    "a|b *c* [d](e) `f`",
    "_$\\frac{$ [red]é\x1b[2J",
    "![](http://x/y) &amp;",
]
SPELT = [name.replace("\x1b", "\\x1b") for name in HOSTILE]


@pytest.fixture
def hostile(tmp_path):
    def change(boot):
        if boot.round == 0 and boot.first_try:
            boot.ended = Ended("failed", HOSTILE[0], "```\n</pre>" + "\n".join(HOSTILE))

    cells = [cell(name, **{name: True}) for name in HOSTILE]
    return sweep(
        tmp_path / "journal.bin", cells, lambda c: {"../$x^$<b>": len(c.variant)}, rounds=3, change=change
    )


def test_a_large_report_fits_a_mailing_list(tmp_path):
    cells = [
        cell(f"a-variant-with-a-long-name-{v}", kernel, pti=v > 0)
        for kernel in ("6.1", "6.12")
        for v in range(8)
    ]

    def costs(cell):
        planted = 1.5 if cell.variant.endswith("7") else 1
        return {
            f"a_metric_with_a_long_name_{m}": 3.0 ** (m % 20) * (planted if m == 59 else 1) for m in range(60)
        }

    path = sweep(tmp_path / "journal.bin", cells, costs, rounds=6, noise=0.02)
    lines = run(path).out.splitlines()
    assert all(line.isascii() and line.isprintable() and len(line) < 80 for line in lines)
    assert "a_metric_with_a_long_name_59" in "".join(lines[:6])
    assert len(lines) < 400


def test_all_lists_what_a_long_table_leaves_out(tmp_path):
    path = sweep(tmp_path / "journal.bin", costs=lambda cell: {f"m{number}": 1 for number in range(50)})
    assert "not listed: 50 same" in run(path).out
    assert "m49 (ns)" in run(path, "--all").out


def test_names_cannot_drive_a_terminal(hostile):
    text = run(hostile).out
    assert text.isascii() and "\x1b" not in text and "[red]\\xe9\\x1b[2J" in text


def test_names_stay_text_in_markdown(hostile):
    page = MarkdownIt("commonmark").enable("table").render(run(hostile, "--format", "markdown", "--all").out)
    tags = " ".join(sorted(set(re.findall(r"<(\w+)", page))))
    assert tags == "code h2 h3 li p pre strong table tbody td th thead tr ul"
    assert all(f"<h3>6.1/{name} (3 verified" in html.unescape(page) for name in SPELT)


def test_names_stay_text_in_html_and_plots(hostile, tmp_path):
    page = run(hostile, "--format", "html", "--plots", tmp_path / "plots").out
    assert not re.search("<script|<b>|\x1b", page)
    files = sorted((tmp_path / "plots").iterdir())
    assert [file.suffix for file in files] == [".png", ".svg"] * 3
    assert files[0].read_bytes().startswith(b"\x89PNG")
    assert set(SPELT) <= set(ElementTree.parse(files[1]).getroot().itertext())


def colours_drawn(plot):
    """By the name in the legend, or beside the row."""
    axes, figure = plot.figure.axes[0], plot.figure
    if plot.kind == "boots":
        names, marks = filter(None, (t.get_text() for t in figure.texts)), axes.lines
        return dict(zip(names, (to_hex(mark.get_color()) for mark in marks), strict=True))
    if plot.kind == "bars":
        colours = [bars[0].get_facecolor() for bars in axes.containers]
    elif plot.kind == "forest":
        colours = [points.get_edgecolor()[0] for points in axes.collections[1::2]]
    (legend,) = figure.legends
    assert list(map(to_hex, colours)) == [to_hex(mark.get_color()) for mark in legend.get_lines()]
    return dict(zip((text.get_text() for text in legend.get_texts()), map(to_hex, colours), strict=True))


@pytest.mark.parametrize("count", [3, 10])
def test_a_cell_has_a_colour_of_its_own_in_every_plot(tmp_path, count):
    def costs(cell):
        return {"m": 100} | ({} if cell.variant == "v1" else {"lacking": 100})

    cells = [cell(f"v{number}") for number in range(count)] + [cell("v2", "6.12")]
    results = analyse(load([sweep(tmp_path / "journal.bin", cells, costs, rounds=2)]))
    with plots.drawing():
        drawn = {item for plot in plots.plots(results, False) for item in colours_drawn(plot).items()}
    by_cell = {
        (name.partition(" ")[0].removeprefix("6.1/"), colour) for name, colour in drawn if name != "6.1"
    }
    assert len(by_cell) == len({colour for _, colour in by_cell}) == len(cells)


# Runs inside the page once the browser has laid it out.
PROBE = """<script>addEventListener("load", () => {
  const fits = (node) => node.getBoundingClientRect().right <= innerWidth && node.clientHeight > 80;
  // On a phone with room for 340 pixels, letters of 9 points are then 9 pixels high.
  const legible = (node) => fits(node) && node.viewBox.baseVal.width <= 340 && node.clientWidth >= 340;
  document.title = [
    [...new Set([...document.querySelectorAll("figure")].map((node) => node.className))].sort(),
    [...document.querySelectorAll("figure svg")].every(legible),
    [...document.querySelectorAll("nav a")].every((link) => document.getElementById(link.hash.slice(1))),
    document.documentElement.scrollWidth <= innerWidth,
    performance.getEntriesByType("resource").length,
  ].join(" ");
});</script>"""


@pytest.mark.slow
@pytest.mark.parametrize("width", [1200, 500])
def test_the_page_in_a_browser(tmp_path, width):
    def change(boot):
        traced = tuple(replace(metric, series=metric.values * 20) for metric in boot.result.metrics)
        boot.result = replace(boot.result, metrics=traced)
        if boot.round == 1 and boot.first_try:
            boot.ended = Ended("failed", "it panicked", "Kernel panic - not syncing")

    page = run(factorial(tmp_path / "journal.bin", change=change), "--format", "html").out
    assert not re.search(r"""(src|href)=["'](?!#|data:)|url\((?!#)|@import""", page)
    # The page's own policy bars all scripts, and so the probe too.
    probed = re.sub("<meta http-equiv[^>]*>", lambda _: PROBE, page)
    (tmp_path / "report.html").write_text(probed, encoding="utf-8")
    flags = (
        "--headless --disable-gpu --disable-quic --no-first-run --disable-background-networking "
        f"--disable-component-update --disable-sync --window-size={width},900 --dump-dom"
    ).split() + ["--no-sandbox"] * (os.geteuid() == 0)
    browser = [programs.find("chromium"), *flags, f"--user-data-dir={tmp_path / 'profile'}"]
    shown = subprocess.run(
        [*browser, (tmp_path / "report.html").as_uri()],
        capture_output=True,
        text=True,
        check=True,
        timeout=300,
    ).stdout
    assert "<title>bars,boots,costs,epochs,forest true true true 0</title>" in shown
    assert all(part in shown for part in ("Findings", "not syncing", "rounds = 8", '<td class="on">on</td>'))
