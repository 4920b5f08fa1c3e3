"""When kexec would hand the next cell something that only a reset clears."""

from kmatrix.agent import verify
from kmatrix.formats.plan import Cell, Plan
from kmatrix.formats.records import Facts, Started
from kmatrix.linux import x86


def reason_to_reset(plan: Plan, start: Started, facts: Facts, outgoing: Cell, incoming: Cell) -> str:
    """Empty if a jump gives a fair start. `facts` are the outgoing kernel's, with its CPUs woken."""
    if plan.settings.reset == "always":
        return "the matrix asks for it before every cell"
    if facts.cpus_online < start.cpus:
        return "some CPUs cannot be brought online for the jump"
    if "la57" in facts.cpu_flags and not incoming.five_level:
        return f"{incoming.name} cannot be entered with 5-level paging on"
    if outgoing.microcode != incoming.microcode and facts.microcode != start.microcode:
        return f"{incoming.name} would inherit microcode {facts.microcode}"
    if facts.msrs.get(x86.PM_ENABLE) and verify.shuns_hwp(incoming):
        return f"{incoming.name} would inherit hardware-managed P-states"
    if (outgoing.info, outgoing.parameters) == (incoming.info, incoming.parameters):
        return ""
    if changed := x86.changed_msrs(start.msrs, facts.msrs):
        return f"{incoming.name} would inherit MSR {', '.join(changed)}"
    if start.msrs and not facts.msrs:
        return "this kernel cannot read the MSRs that it would leave behind"
    return ""
