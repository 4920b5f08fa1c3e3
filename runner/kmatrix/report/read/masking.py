"""Takes the secrets out of a sweep as it is read, so that no section or format can show one."""

import functools
from collections.abc import Mapping
from dataclasses import replace

from kmatrix.formats.plan import Cell, Plan
from kmatrix.formats.records import Measured
from kmatrix.formats.text.secrets import MASK, is_secret, masked, masker
from kmatrix.results.history import History, RecordedBoot


class Mask:
    def __init__(self, plan: Plan) -> None:
        self.text = masker(plan)
        self.setting = functools.cache(masked)

    def table(self, values: Mapping[str, str]) -> dict[str, str]:
        return {name: MASK if is_secret(name) else self.setting(value) for name, value in values.items()}

    def parameter(self, parameter: str) -> str:
        name, equals, _ = parameter.partition("=")
        return f"{name}={MASK}" if equals and is_secret(name) else self.setting(parameter)

    def history(self, history: History) -> History:
        plan = history.plan
        cells = tuple(map(self._cell, plan.cells))
        workloads = tuple(
            replace(spec, parameters=self.table(spec.parameters), packages=self._versions(spec.packages))
            for spec in plan.workloads
        )
        plan = replace(plan, cells=cells, workloads=workloads, matrix=self.text(plan.matrix))
        return replace(
            history,
            position=replace(history.position, plan=replace(plan, rootfs=self._versions(plan.rootfs))),
            recorded_boots=tuple(
                self._recorded_boot(recorded, cells[recorded.attempt.cell])
                for recorded in history.recorded_boots
            ),
            stopped=self.text(history.stopped),
        )

    def _versions(self, versions: Mapping[str, str]) -> dict[str, str]:
        """A package such as `passwd` has no secret version, but it may come from a URL."""
        return {self.setting(name): self.setting(version) for name, version in versions.items()}

    def _cell(self, cell: Cell) -> Cell:
        return replace(
            cell,
            info=replace(cell.info, origin=self.table(cell.info.origin)),
            boot=replace(cell.boot, cmdline=self.text(cell.boot.cmdline)),
            parameters=tuple(map(self.parameter, cell.parameters)),
            sysctls=self.table(cell.sysctls),
        )

    def _recorded_boot(self, recorded: RecordedBoot, cell: Cell) -> RecordedBoot:
        arrived, ended = recorded.arrived, recorded.ended
        if arrived:
            facts = arrived.facts
            facts = replace(facts, cmdline=self.text(facts.cmdline), sysctls=self.table(facts.sysctls))
            problems = tuple(map(self.text, arrived.problems))
            arrived = replace(arrived, facts=facts, problems=problems, log=self.text(arrived.log))
        if ended:
            ended = replace(ended, reason=self.text(ended.reason), log=self.text(ended.log))
        measured = tuple(map(self._measured, recorded.measured))
        profiles = tuple(replace(profile, error=self.text(profile.error)) for profile in recorded.profiles)
        return replace(
            recorded, cell=cell, arrived=arrived, measured=measured, ended=ended, profiles=profiles
        )

    def _measured(self, part: Measured) -> Measured:
        """A report shows the output only of a workload that failed."""
        result = part.result
        result = replace(
            result,
            error=self.text(result.error),
            output=self.text(result.output) if result.error else "",
            notes={name: self.text(note) for name, note in self.table(result.notes).items()},
        )
        return replace(part, result=result, log=self.text(part.log))
