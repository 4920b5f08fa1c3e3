"""Carries out what the search asks for: compiles, makes images, has them swept, and keeps the results."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import Path

from kmatrix.bisect import figures
from kmatrix.bisect.code import code_digest
from kmatrix.bisect.command import results_so_far, sweep_by
from kmatrix.bisect.evidence import Batch, CommitPair, Purpose
from kmatrix.bisect.matrices import Subject
from kmatrix.bisect.outcome import BisectResult
from kmatrix.bisect.progress import announcement, comparisons
from kmatrix.bisect.repository import GitHistory, short
from kmatrix.bisect.search import FEWEST_ROUNDS, Conclusion, Rules, next_step, silent
from kmatrix.bisect.state import BisectState, CommitBuild, StoredSweep, opened
from kmatrix.formats.text.words import counted
from kmatrix.host import files
from kmatrix.host.console import say, warn
from kmatrix.host.errors import BadInput, Failure
from kmatrix.image.build import build_image
from kmatrix.image.resolve import resolve
from kmatrix.initramfs.debian import debian_rootfs
from kmatrix.kernels.build import kbuild
from kmatrix.kernels.build.failures import DoesNotBuild
from kmatrix.kernels.kernel import Kernel
from kmatrix.kernels.signing import MAKE_A_KEY, KeyPair
from kmatrix.plan.kernel_spec import BzImage, KernelSpec
from kmatrix.plan.model import Matrix
from kmatrix.plan.workloads import profiled
from kmatrix.report.profiles import show
from kmatrix.report.profiles.compare import Profile, compare
from kmatrix.report.read.from_journals import from_histories
from kmatrix.report.samples import Samples
from kmatrix.report.wording import listed
from kmatrix.results import amend
from kmatrix.results.collect import collect
from kmatrix.results.opening import load_history, open_journal
from kmatrix.targets.qemu.sweep import QemuOptions, check_before_building, run_sweep

# A trip to a real machine costs more than a build. In QEMU it is the other way round.
FRESH_BY_COMMAND, FRESH_IN_QEMU = 3, 1


@dataclass(frozen=True)
class BisectOptions:
    """Where images are swept: by `command` if there is one, and else in QEMU. `fresh` is as in `Rules`."""

    command: str | None
    guest: QemuOptions
    fresh: int | None = None
    secure_boot: bool = False
    pair: KeyPair | None = None


def bisect(
    subject: Subject, repository: GitHistory, ends: CommitPair, options: BisectOptions, folder: Path
) -> BisectResult:
    """Starts the bisection in `folder`, or goes on with it."""
    if options.command is None:
        check_before_building(subject.matrix.settings, options.guest)
    if options.secure_boot and not options.pair:
        hint = f"Add --sign kmatrix.key kmatrix.crt, after making that pair with: {MAKE_A_KEY}"
        raise BadInput("Secure Boot starts only signed kernels, and nobody has signed these commits", hint)
    kbuild.jobs(subject.cell.kernel.toolchain)  # a bad KMATRIX_JOBS would pass for a fault of each commit
    with opened(folder, _asked(subject, ends, options)) as state:
        return _Session(subject, repository, ends, options, folder.absolute(), state).run()


def _asked(subject: Subject, ends: CommitPair, options: BisectOptions) -> dict[str, str]:
    flags = {"--good": ends[0], "--bad": ends[1], "--metric": subject.name, "--host": subject.host}
    flags |= {"--variant": subject.cell.variant.name, "--run": "COMMAND" * bool(options.command)}
    flags |= {f"--{name}": str(getattr(options.guest, name) or "") for name in ("count", "cpu", "cpus")}
    return {name: value for name, value in flags.items() if value} | subject.digests()


@dataclass
class _Session:
    subject: Subject
    repository: GitHistory
    ends: CommitPair
    options: BisectOptions
    folder: Path
    state: BisectState

    def run(self) -> BisectResult:
        good, bad = self.ends
        commits = counted(len(self.repository.between(good, bad)), "commit")
        verb = "Going on with" if self.state.builds else "Searching"
        say(f"{verb} the {commits} of {short(good)}..{short(bad)} for what slows {self.subject.name}")
        if len(self.subject.matrix.cells) > 1:
            say(f"Only the variant {self.subject.cell.variant.name} is booted. --variant chooses another.")
        for sweep in self.state.sweeps:
            if sweep.status == "planned" and sweep.plan and (why := self._useless(sweep)):
                say(f"{sweep.name} is left aside, as {why}")
                sweep.status = "void"
        answer, profiles = self._search(), {}
        culprits = self._outcome(answer).culprits
        if culprits and self.subject.wants_profile:
            try:
                profiles = self._profiles([culprit.pair for culprit in culprits])
            except (Failure, OSError) as failure:
                hint = getattr(failure, "hint", "")
                warn(f"there is no profile, but the result stands: {failure}\n{hint}".rstrip())
        return replace(self._outcome(answer), profiles=profiles)

    def _useless(self, sweep: StoredSweep) -> str:
        """Why an image that an earlier run left had better be made anew. Empty if it is to go on."""
        if not (history := results_so_far(*self._places(sweep), sweep.plan)):
            return "its image is gone or overwritten"
        sweep.boots = len(history.recorded_boots)
        results = [part.result for recorded in history.recorded_boots for part in recorded.measured]
        if results and all(result.error for result in results) and history.stopped:
            return "its workload failed on every boot"
        if not results and history.plan.matrix != self.subject.matrix.text:
            return "it has no results, and the matrix has changed"
        return ""

    def _places(self, sweep: StoredSweep) -> tuple[Path, Path]:
        """Its image, and the folder into which the user's command may collect."""
        return self.folder / f"{sweep.name}.img", self.folder / f"{sweep.name}.returned"

    @property
    def rules(self) -> Rules:
        fresh = self.options.fresh or (FRESH_BY_COMMAND if self.options.command else FRESH_IN_QEMU)
        margin = math.log1p(self.subject.matrix.analysis.margin)
        return Rules(max(FEWEST_ROUNDS, self.subject.rounds), margin, fresh)

    def _search(self) -> Conclusion:
        state = self.state
        while True:
            for sweep in state.sweeps:
                if sweep.status == "planned" and not sweep.profile:
                    self._carry_out(sweep)
                self._tidy(sweep)
            unbuilt = {commit for commit, built in state.builds.items() if built.error}
            step = next_step(self.repository, self.ends, [s.batch for s in state.done], unbuilt, self.rules)
            if isinstance(step, Conclusion):
                return step
            if all(map(self._builds, step.batch.commits)):
                say(announcement(self._plan(step.batch).name, step, len(state.builds), state.boots))

    def _plan(self, batch: Batch, *, profile: bool = False) -> StoredSweep:
        sweep = StoredSweep(f"sweep-{len(self.state.sweeps) + 1:02}", batch, profile)
        self.state.sweeps.append(sweep)
        self.state.save(self.folder)
        return sweep

    def _builds(self, commit: str) -> bool:
        if commit not in self.state.builds:
            try:
                built = CommitBuild(code=code_digest(self._kernel(commit)))
            # The second is for an option, a mitigation or a patch that this commit does not take.
            except (DoesNotBuild, BadInput) as failure:
                if commit in self.ends:
                    flag = "--good" if commit == self.ends[0] else "--bad"
                    raise type(failure)(f"{flag} does not build: {failure}", failure.hint) from None
                if isinstance(failure, BadInput):
                    self._kernel(self.ends[0])  # if the matrix is at fault, it is so for this one too
                say(f"Passing over {short(commit)}, which does not build: {failure}")
                built = CommitBuild(error=str(failure))
            self.state.builds[commit] = built
            self.state.save(self.folder)
        return not self.state.builds[commit].error

    def _kernel(self, commit: str) -> Kernel:
        """With all the checks of an image, so that no image fails for one of its commits."""
        own = commit == self.ends[0] and not self.subject.matrix.launcher.ready_made
        matrix = self.subject.sweep(self.repository.folder, [commit], 1, None if own else self._launcher())
        signed = self.options.secure_boot
        (kernel,) = resolve(matrix, debian_rootfs(), all_signed=signed).kernels.values()
        return kernel

    def _launcher(self) -> KernelSpec:
        """Where the matrix names its own kernel, that is the good commit: no other is known to boot."""
        if (given := self.subject.matrix.launcher).ready_made:
            return given
        good = self._kernel(self.ends[0])
        return KernelSpec("launcher", self.ends[0], binary=BzImage(good.image, good.modules))

    def _matrix(self, sweep: StoredSweep) -> Matrix:
        batch = sweep.batch
        matrix = self.subject.sweep(self.repository.folder, batch.commits, batch.rounds, self._launcher())
        if sweep.profile:
            matrix = replace(matrix, workloads=profiled(matrix.workloads))
        # Another order in each sweep, or a commit's place in it would pass for its cost.
        return replace(matrix, seed=matrix.seed + self.state.sweeps.index(sweep))

    def _swept(self, sweep: StoredSweep) -> Samples:
        """Takes up a sweep wherever it was left: unbuilt, half swept, or complete and not yet collected."""
        (image, returned), options = self._places(sweep), self.options
        if not sweep.plan:
            if not image.exists():
                build_image(self._matrix(sweep), image, secure_boot=options.secure_boot, pair=options.pair)
            with open_journal(image, write=True) as journal:
                if self.subject.host:
                    amend.assign(journal, self.subject.host)
                sweep.plan = journal.plan.id
            self.state.save(self.folder)
        if options.command:
            source = sweep_by(options.command, image, returned, sweep.plan)
        else:
            self._in_qemu(source := image)
        history = collect(source, self.folder / sweep.name)
        samples = from_histories([history])
        sweep.boots, sweep.clock = len(history.recorded_boots), samples.clock
        return samples

    def _in_qemu(self, image: Path) -> None:
        """A commit can hang where no watchdog sees it. A new guest then does what a reset would have."""
        while True:
            before = len(load_history(image).recorded_boots)
            try:
                run_sweep(image, self.options.guest)
                return
            except Failure as failure:
                history = load_history(image)
                if len(history.recorded_boots) > before and history.position.pending:
                    warn(f"the guest is started again, as {failure}")
                    continue
                if isinstance(failure, BadInput):
                    raise
                hint = f"The guest's console is in {image}.console.log. Run the same command again to go on."
                if not (history.recorded_boots or self.subject.matrix.launcher.ready_made):
                    hint += "\nThe good commit is the launcher. If it cannot be one, take `launcher` out."
                raise Failure(str(failure), hint) from None

    def _carry_out(self, sweep: StoredSweep) -> None:
        earlier = self.state.done
        samples = self._swept(sweep)
        try:
            ends = () if earlier else self.ends
            sweep.batch, sweep.lost = figures.measured(sweep.batch, samples, self.subject, ends)
            self._check(sweep, earlier)
        except Failure:
            sweep.status = "void"
            self.state.save(self.folder)
            raise
        sweep.status = "done"
        self.state.save(self.folder)
        for line in comparisons(sweep, self.rules.margin):
            say(line)

    def _check(self, sweep: StoredSweep, earlier: Sequence[StoredSweep]) -> None:
        """Refuses a sweep that the search could only be misled by."""
        hint = f"`kmatrix report {self.folder / sweep.name}` tells more. Running bisect again sweeps anew."
        if earlier and earlier[0].clock != sweep.clock:
            clocks = f"{sweep.name} measured {sweep.clock}, and {earlier[0].name} {earlier[0].clock}"
            raise Failure(clocks, "Sweep all images in the same way, and run bisect again.")
        for flag, commit in zip(("--good", "--bad"), self.ends, strict=True):
            if not earlier and commit in sweep.lost:
                raise Failure(f"{flag} {short(commit)} {sweep.lost[commit]}", hint)
        if not sweep.batch.values:
            commit, why = next(iter(sweep.lost.items()))
            raise Failure(f"no commit gave a figure in {sweep.name}: {short(commit)} {why}", hint)

    def _profiles(self, pairs: Sequence[CommitPair]) -> dict[CommitPair, Profile]:
        """In a sweep of their own: perf doubles a boot's work, and no fault of it should touch the search."""
        state, subject = self.state, self.subject
        batch = Batch(tuple(Purpose("compare", self.ends, pair) for pair in pairs), self.rules.rounds)
        earlier = (s for s in state.sweeps if s.profile and s.status != "void")
        sweep = next((s for s in earlier if s.batch.purposes == batch.purposes), None)
        if not sweep or sweep.status == "planned":
            sweep = sweep or self._plan(batch, profile=True)
            say(f"\n{sweep.name}: to profile what the search found, {listed(short(p[1]) for p in pairs)}")
            self._swept(sweep)
            sweep.status = "done"
            state.save(self.folder)
        self._tidy(sweep)
        samples = from_histories([load_history(self.folder / sweep.name)])
        found = {}
        for pair in pairs:
            before, after = map(subject.cell_of, pair)
            if profile := compare(samples, after, before, subject.workload.name, [subject.metric]):
                found[pair] = profile
            else:
                reasons = show.failures(samples) or [f"`kmatrix report {self.folder / sweep.name}` tells why"]
                warn(f"there is no profile of {short(pair[1])}, but the result stands: {reasons[0]}")
        return found

    def _tidy(self, sweep: StoredSweep) -> None:
        """An image takes tens of megabytes, and its results are collected."""
        if sweep.status != "planned" and (self.folder / sweep.name).is_dir():
            image, returned = self._places(sweep)
            image.unlink(missing_ok=True)
            files.remove_tree(returned)

    def _outcome(self, answer: Conclusion) -> BisectResult:
        state = self.state
        # Two branches can lead to one commit.
        found = list({culprit.commits: culprit for culprit in answer.culprits}.values())
        alike = [each for each in found if len({state.builds[commit].code for commit in each.pair}) == 1]
        passed_over = {commit: "does not build" for commit, built in state.builds.items() if built.error}
        lost = silent([sweep.batch for sweep in state.done])
        passed_over |= {commit: why for s in state.done for commit, why in s.lost.items() if commit in lost}
        return BisectResult(
            metric=self.subject.name,
            variant=self.subject.cell.variant.name,
            ends=self.ends,
            margin=self.rules.margin,
            clock=state.done[0].clock,
            answer=answer,
            culprits=[culprit for culprit in found if culprit not in alike],
            distrusted=alike,
            passed_over=passed_over,
            builds=len(state.builds),
            boots=state.boots,
            sweeps=sum(bool(sweep.boots) for sweep in state.sweeps),
        )
