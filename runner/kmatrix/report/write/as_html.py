"""The report as one page that needs no network and runs no script."""

from collections import defaultdict

import jinja2

from kmatrix import __version__
from kmatrix.host.console import printable
from kmatrix.report.answers import Results
from kmatrix.report.profiles import flames, show
from kmatrix.report.sections import outline, sweeps
from kmatrix.report.sections.document import Paragraph, Section
from kmatrix.report.wording import listed
from kmatrix.report.write import plots

_BOOTS = "Boots and samples"
_SECTION_OF = {
    "costs": outline.COSTS,
    "forest": outline.COMPARISONS,
    "bars": outline.COMPARISONS,
    "boots": _BOOTS,
    "epochs": _BOOTS,
}
_CAPTIONS = {"bars": "{}, as bars", "epochs": "{} over epochs"}


def html_page(results: Results, everything: bool) -> str:
    figures = defaultdict(list)
    with plots.drawing():
        for plot in plots.plots(results, everything):
            caption = _CAPTIONS.get(plot.kind, "{}").format(plot.title)
            figures[_SECTION_OF[plot.kind]].append((plot.kind, caption, plot.svg()))
    sections = outline.outline(results, everything, page=True)
    if figures[_BOOTS]:
        counts = {"metrics": len(results.metrics), "cells": len(results.cells)}
        limits = {"metrics": plots.MOST_METRICS, "cells": plots.MOST_CELLS}
        cut = [f"{most} {things}" for things, most in limits.items() if counts[things] > most]
        note = Paragraph(f"The plots show the {listed(cut)} that matter most. Use --all to draw all.")
        after = [section.title for section in sections].index(outline.COMPARISONS) + 1
        sections.insert(after, Section(_BOOTS, [note] if cut and not everything else []))
    environment = jinja2.Environment(
        loader=jinja2.PackageLoader("kmatrix.report.write", "."),
        autoescape=True,
        trim_blocks=True,
        lstrip_blocks=True,
        undefined=jinja2.StrictUndefined,
        finalize=lambda value: printable(value) if type(value) is str else value,
    )
    environment.filters["kind"] = lambda block: type(block).__name__
    return environment.get_template("page.html").render(
        title=sweeps.title(results.samples) or "kmatrix report",
        sections=sections,
        figures=figures,
        flames={
            show.title(profile, results): (flames.svg(profile), flames.legend(profile))
            for profile in show.shown(results, everything, page=True)
        },
        profiles=show.TITLE,
        version=__version__,
        folded=outline.COMPARISONS,
    )
