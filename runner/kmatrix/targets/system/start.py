"""Beginning a sweep of the installed system. From then on its service carries it."""

import contextlib
import os
from collections.abc import Callable, Sequence
from pathlib import Path

from kmatrix.agent.machines.installed import software, systemd
from kmatrix.agent.machines.installed.parts import SERVICE
from kmatrix.agent.machines.installed.state import FOLDER, SweepState, SystemOptions, boot_id
from kmatrix.formats.journal import Journal, frame
from kmatrix.formats.plan import Plan
from kmatrix.formats.records import Requeued
from kmatrix.host.console import confirm
from kmatrix.host.errors import Failure
from kmatrix.image.requirements import usable
from kmatrix.packs.pack import COMPRESSIONS, compression_for
from kmatrix.packs.prepare import Parts
from kmatrix.plan.model import Matrix
from kmatrix.results import amend
from kmatrix.results.collect import collect
from kmatrix.results.opening import COLLECTED_JOURNAL
from kmatrix.targets.launch import guards, units
from kmatrix.targets.launch.system import HostSystem
from kmatrix.targets.launch.units import on_host
from kmatrix.targets.system import default_entry, ending, planning, service, services
from kmatrix.targets.system.survey import SystemSurvey, changed_since, survey


def start_sweep(
    system: HostSystem,
    matrix: Matrix,
    folder: Path,
    options: SystemOptions,
    *,
    host: str | None = None,
    confirmed: bool = False,
    dry_run: bool = False,
    show: Callable[[SystemSurvey], object] = lambda found: None,
    built: planning.Built | None = None,
) -> SystemSurvey | None:
    """Returns what was started, or in a dry run would be, shortly before the machine shuts down. None if
    `folder` holds this sweep with no boot left. `ending.under_way` tells when it is over.

    `show` gets the findings before the question.
    """
    found = survey(system, matrix, Path(os.path.realpath(folder)), options, host)
    if not found.position.next_boot():
        return None
    # Packs take long to build and may fail, which is better known before the question.
    workloads = built.workloads if built else [] if dry_run else planning.gather_workloads(matrix)
    kernels = {spec.name: booted.kernel for spec, booted in found.kernels.items()}
    for parts in workloads:
        for kernel in kernels.values():
            parts.check_kernel(kernel.release)
    packed = [spec.workload for spec in matrix.workloads if planning.in_a_pack(spec) or spec.workload.profile]
    configs = {name: usable(kernel, kernel.options) for name, kernel in kernels.items()}
    if built:
        ruled_out = {option: "n" for name, (option, _) in COMPRESSIONS.items() if name != built.compression}
        configs = {name: config and {**config, **ruled_out} for name, config in configs.items()}
    compression = compression_for(configs, packed)
    show(found)
    if dry_run:
        return found
    if not confirmed:
        confirm("restart this machine at every boot of the sweep")
    if changes := software.changes(found.software, software.read(found.software.files)):
        raise Failure(f"the system has changed meanwhile: {changes}", "Run the command again.")
    default_entry.check(found.running)
    _go(found, workloads, compression, host)
    return found


def _go(found: SystemSurvey, workloads: Sequence[Parts], compression: str, host: str | None) -> None:
    """If it raises, the system is as it was."""
    # A workload may run as another user, who has to reach its files.
    private, mask = f"{FOLDER}/{os.urandom(8).hex()}", os.umask(0o022)
    with contextlib.ExitStack() as undo:
        undo.callback(os.umask, mask)
        try:
            on_host(FOLDER).mkdir(0o711, parents=True)
        except FileExistsError:
            raise Failure("another sweep has started here meanwhile") from None
        undo.callback(_call_off)
        on_host(private).mkdir()
        by_name = {spec.name: booted for spec, booted in found.kernels.items()}
        plan = planning.store(found.position.plan, by_name, workloads, compression, private)
        os.umask(mask)
        if found.earlier not in (None, plan):
            raise changed_since(found.folder)
        _prepare_results(found.folder, plan, host)
        on_host(ending.RESULTS).symlink_to(found.folder)
        units.write(on_host(services.PROGRAM), guards.program(service.__name__))
        state = SweepState(
            plan=plan.id,
            options=found.options,
            usual=service.usual_kernel(),
            boot=boot_id(),
            software=found.software,
            failed=tuple(found.failed),
            modules=(*found.guard.modules, *plan.settings.modules),
            for_init=planning.split_command_line(found.running)[1],
            private=private,
            finished=found.position.finished,
        )
        service.save(state)
        # No unit may outlast a power cut without all that it needs.
        os.sync()
        services.install(plan, found.options, found.guard.settings)
        for arguments in (("daemon-reload",), ("start", "--no-block", services.TIMER, SERVICE)):
            worked, complaint = systemd.systemctl(*arguments)
            if not worked:
                raise Failure(f"systemctl {arguments[0]} failed: {complaint}")
        undo.pop_all()


def _call_off() -> None:
    systemd.systemctl("stop", SERVICE)
    ending.end("it was called off before its first boot")


def _prepare_results(folder: Path, plan: Plan, host: str | None) -> None:
    if not (path := folder / COLLECTED_JOURNAL).exists():
        folder.mkdir(parents=True, exist_ok=True)
        os.chown(folder, os.geteuid(), os.getegid())
        folder.chmod(0o700)
        with open(os.open(path, os.O_WRONLY | os.O_CREAT | os.O_EXCL, 0o600), "wb") as file:
            # Nothing in the journal can be read without the plan, so it is there twice.
            file.write(2 * frame(plan))
    with open(ending.open_results(folder), "r+b") as file:
        journal = Journal(file.fileno())
        position = journal.replay()
        ending.make_room(journal)
        if position.progress.set_aside or position.progress.given_up:
            journal.append(Requeued())
        if host:
            amend.assign(journal, host)
    collect(folder, folder)
