"""The sections of a report, in the order of a reader's questions."""

from kmatrix.report import public
from kmatrix.report.answers import Results
from kmatrix.report.profiles import show
from kmatrix.report.sections import active, not_counted, parts, setup, sweeps, tables
from kmatrix.report.sections.decision import permanent
from kmatrix.report.sections.decision.exposure import Exposures
from kmatrix.report.sections.document import Bullets, Paragraph, Section
from kmatrix.report.sections.findings import findings
from kmatrix.report.sections.warnings import warnings

FINDINGS = "Findings"
COSTS = "What each mitigation costs"
COMPARISONS = "Comparisons"
ACTIVE = "What was active"


def outline(results: Results, everything: bool, page: bool = False) -> list[Section]:
    """By default only what a decision takes, and every doubt. A `page` has room for the rest."""
    samples, warned, roomy = results.samples, warnings(results), everything or page
    exposures = Exposures(results)
    found = findings(results, exposures)
    told = [finding.exposure for finding in found]
    lead = Bullets([finding.text for finding in found], [exposure.text for exposure in told])
    unsafe = exposures.never_safe() if samples.compare != "kernels" else ""
    about = [unsafe, sweeps.overview(samples), "--all has the rest." * (not roomy)]
    divided = roomy or results.divisions
    costs = [*tables.costs(results, everything, exposures), *parts.legend(results)] if divided else []
    left_out = [Paragraph(public.LEFT_OUT_IN_WORDS)] if isinstance(samples, public.PublicSamples) else []
    gate = [Paragraph(f"The check says {results.gate}.")] if results.gate else []
    sections = [
        Section(FINDINGS, [*gate, lead, Paragraph(" ".join(filter(None, about))), *left_out]),
        Section("Warnings", [Bullets(warned)] if warned else []),
        Section(COSTS, costs),
        Section("What switching off exposes", list(exposures.section(told, roomy))),
        Section("To keep a variant", list(permanent.section(results, exposures.table, roomy))),
        Section(COMPARISONS, list(tables.comparisons(results, roomy)) if roomy or not costs else []),
        Section(show.TITLE, list(show.section(results, everything, page))),
        Section("Not counted", list(not_counted.losses(samples, roomy, logs=page))),
    ]
    if roomy:
        sections += [
            Section("How costs change between kernels", list(tables.changes(results, everything))),
            Section("Differences between hosts", list(tables.hosts(results, everything))),
            Section(ACTIVE, [*(active.states(samples) if page else ()), *active.variants(samples)]),
            Section("To repeat the run", list(setup.setup(samples))),
        ]
    return [section for section in sections if section.blocks]
