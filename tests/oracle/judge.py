"""Holds a table to a kernel: where kmatrix and the kernel's own code disagree about a request."""

import collections
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass, field

from kmatrix.formats.mitigations import ALL, AUTO
from kmatrix.kernels import code
from kmatrix.mitigations import evidence, limits, options, switches
from kmatrix.mitigations.choices import ChoiceError, complete
from kmatrix.mitigations.table import Mitigations
from tests.oracle import sources
from tests.oracle.cpus import CPUS, Cpu, conceivable
from tests.oracle.kernel import kernel
from tests.oracle.requests import Outcome, Outcomes, Request
from tests.oracle.truth import did_as_asked

_IS = {
    "Intel": lambda cpu: cpu.vendor == "Intel",
    "AMD": lambda cpu: cpu.vendor == "AMD",
    "without IBPB": lambda cpu: not cpu.has_ibpb,
}


@dataclass
class Findings:
    """`counts` are of requests and of boots, by what became of them."""

    faults: list[str] = field(default_factory=list)
    counts: collections.Counter[str] = field(default_factory=collections.Counter)


class Judge:
    def __init__(self, tree: str, table: Mitigations, cpus: Mapping[str, Cpu] = CPUS) -> None:
        self.table, self.cpus = table, cpus
        self.described = Outcomes(kernel(tree), table)
        # With TSX on by default, so that TAA can be had without asking for it.
        self.conceived = Outcomes(kernel(tree, "X86_INTEL_TSX_MODE_OFF"), table)
        self.has_text = code.in_tree(sources.contents(tree))
        self.findings = Findings()

    def judge(self, requests: Iterable[Request]) -> Findings:
        for request in requests:
            self.findings.faults += [f"{request}: {fault}" for fault in self._faults(request)]
        return self.findings

    def _faults(self, request: Request) -> Iterator[str]:
        table, counts = self.table, self.findings.counts
        choices, refusal, cautions, stage = request, "", [], "plan"
        try:
            choices = complete(request, table)
            cautions = limits.check_cpus(choices, table)
            stage = "build"
            options.check_config(choices, table, self.described.kernel.config)
            cautions += limits.check_code(choices, table, self.has_text)
        except ChoiceError as error:
            refusal = str(error)
        counts[
            f"requests refused by {stage}" if refusal else "requests warned of" if cautions else "requests"
        ] += 1
        line = " ".join(switches.parameters(choices, table, modern=True))

        met = []
        for name, cpu in self.cpus.items():
            outcome = self.described.of(cpu, line)
            done = self._done(request, self.described, cpu, outcome)
            met += [cpu] if done else []
            counts["boots as asked" if done else "boots not as asked"] += 1
            if not refusal:
                yield from (f"on {name}, {fault}" for fault in self._misread(choices, cpu, outcome, done))

        wanted = frozenset(name for name, choice in choices.items() if choice not in (False, AUTO))

        def some_cpu(fits) -> bool:
            others = filter(fits, conceivable(wanted))
            return any(map(fits, met)) or any(
                self._done(request, self.conceived, cpu, self.conceived.of(cpu, line)) for cpu in others
            )

        if bool(refusal) == some_cpu(lambda cpu: True):
            yield f"a CPU meets it, yet {stage} says: {refusal}" if refusal else "no CPU meets it"
        elif not refusal:
            # Whether a limit holds for this kernel or for newer ones, its warning is the same.
            told = {each.limit.cpus: each.limit for each in cautions}
            for kind, fits in _IS.items():
                only = not some_cpu(lambda cpu, fits=fits: not fits(cpu))
                holds = kind in told and (not told[kind].if_code or self.has_text(told[kind].if_code))
                if holds and not only:
                    yield f"a warning says CPUs {kind}, yet another meets it"
                elif only and kind not in told and not any(each.limit.if_code for each in cautions):
                    yield f"only CPUs {kind} meet it, with no warning"

    def _done(self, request: Request, outcomes: Outcomes, cpu: Cpu, outcome: Outcome) -> bool:
        all_off = outcomes.of(cpu, f"{ALL}=off").truth if request.get(ALL) is False else {}
        return did_as_asked(request, outcome.truth, all_off)

    def _misread(self, choices: Request, cpu: Cpu, outcome: Outcome, done: bool) -> Iterator[str]:
        problems = evidence.unmet(choices, outcome.states, self.described.rules) + outcome.inherited
        # With eIBRS and unprivileged eBPF, a warning takes the place of the line that would tell.
        hidden = cpu.unprivileged_bpf and "eBPF" in outcome.states["spectre_v2"].evidence
        if not done and not problems:
            yield "the boot verifies, but the kernel did otherwise"
        elif done and problems and not (hidden and all("it is unknown" in each for each in problems)):
            yield f"the kernel did it, but {problems[0]}"
        for name in outcome.misread:
            if not (hidden and outcome.states[name].status == "unknown"):
                yield f"{name} is {outcome.truth[name].status}, but reads as {outcome.states[name]}"
