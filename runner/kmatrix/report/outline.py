"""The sections of a report, in the order of a reader's questions."""

from kmatrix.report import circumstances, tables
from kmatrix.report.analysis import Results
from kmatrix.report.cautions import warnings
from kmatrix.report.document import Bullets, Paragraph, Section
from kmatrix.report.findings import findings

COSTS = "What each mitigation costs"
COMPARISONS = "Comparisons"
ACTIVE = "What was active"


def outline(results: Results, everything: bool, page: bool = False) -> list[Section]:
    """A `page` has room for all comparisons and whole logs, which it can fold away."""
    samples, cautions, roomy = results.samples, warnings(results), everything or page
    states = circumstances.states(samples) if page else ()
    sections = [
        Section("Findings", [Bullets(findings(results)), Paragraph(circumstances.overview(samples))]),
        Section(COSTS, list(tables.costs(results, everything))),
        Section("Warnings", [Bullets(cautions)] if cautions else []),
        Section(COMPARISONS, list(tables.comparisons(results, roomy))),
        Section("How costs change between kernels", list(tables.changes(results, everything))),
        Section("Differences between hosts", list(tables.hosts(results, everything))),
        Section("Not counted", list(circumstances.losses(samples, roomy, logs=page))),
        Section(ACTIVE, [*states, *circumstances.variants(samples)]),
        Section("To repeat the run", list(circumstances.setup(samples, roomy))),
    ]
    return [section for section in sections if section.blocks]
