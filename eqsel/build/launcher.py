"""Put eqsel inside a clang command.

The command itself runs first, so its diagnostics, dependency files and exit code are the compiler's
own. Only where eqsel then improves a file's IR is the output made again and replaced.

IR does not record every flag, and a source can read differently the second time. So the output is
first made again from the IR as it was, and is replaced only if that gives the same code.
"""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, field, replace
from functools import partial
from pathlib import Path

from eqsel.batch.cache import Cache
from eqsel.batch.jobs import Executor, Job, Outcome
from eqsel.batch.runner import outcome_of
from eqsel.build.ccache import is_ccache
from eqsel.build.clang import WITH_LOCATIONS, Step, printing_ir, program_stamp, with_flags
from eqsel.build.likeness import same_linkage
from eqsel.build.plan import Plan
from eqsel.build.rebuild import Rebuild
from eqsel.errors import InputError
from eqsel.files import read_bytes, replace_file
from eqsel.ir.text.printouts import without_heading, without_module_id

_BUFFER_BYTES = 512  # LLVM writes a multiple of this at a time, until it has printed all
_FIRST_PAUSE_SECONDS = 0.005
_NAMING_THE_FOLDER = ("-fdebug-compilation-dir=", "-fcoverage-compilation-dir=")
_NOT_REPRODUCED = (
    "clang does not make the same output again from its own IR; a flag may be missing from the IR,"
    " or the source may use __TIME__"
)


@dataclass(frozen=True)
class Improver:
    """Run `command`, and if it succeeds, `improve`. Whatever fails there, its output stays."""

    plan: Plan
    scratch: Path  # an empty folder
    template: Job
    executor: Executor
    cache: Cache | None
    tell: Callable[[str, Outcome], None]
    decline: Callable[[str], None]  # is given the reason why an output is left alone
    explains: bool  # whether what is told must name every function, and places in the source
    _outcomes: dict[Job, Outcome] = field(default_factory=dict)

    def command(self, given: Sequence[str]) -> Sequence[str]:
        """Where it can, the compile also prints its IR, which saves running the front end again."""
        first, *others = self.plan.steps
        if self.plan.lto_clang:
            return with_flags(given, self._lto_flags())
        lacks_lines = self._needs_lines and not first.tracks_lines
        is_recorded = is_ccache(given[0]) or any(word.startswith("-MJ") for word in given)
        can_print = first.can_print_ir and not (self.plan.dialect or is_recorded)
        if others or lacks_lines or not can_print:
            return given
        (self.scratch / "printed").mkdir(exist_ok=True)
        return with_flags(given, printing_ir(self.scratch / "printed"))

    def work_ahead(self, is_running: Callable[[float], bool]) -> None:
        """Optimize the IR as soon as it is printed, while the command's back end is still running.

        What is read may be only a part. That is a waste, but no harm: `improve` reads it again.
        """
        if not (self.scratch / "printed").is_dir():
            return
        pause = _FIRST_PAUSE_SECONDS
        while is_running(pause := pause * 1.05):
            if (module := self._printed()) and len(module) % _BUFFER_BYTES:
                [unit] = self.plan.units
                with suppress(InputError):
                    self._optimize(self._job(unit.name, unit.level, module))
                return

    def improve(self) -> None:
        """A command that links has one output, and any other has one for each step."""
        steps = self.plan.steps
        if self.plan.lto_clang:
            self._improve_link()
            return
        for group in [steps] if steps[-1].is_link else [[step] for step in steps]:
            self._improve(Rebuild(group, str(self.scratch)))

    @property
    def _needs_lines(self) -> bool:
        return self.explains or self.template.action == "instrument"

    def _lto_flags(self) -> list[str]:
        """Only the bitcode says which kind of LTO it is for, so the link is ready for both."""
        from eqsel.build.lto import full, thin

        options = thin.distributing(self.plan.steps[-1], self.plan.lto_clang, self.scratch)
        options += printing_ir(self.scratch / "printed", full.LAST_PASS)
        flags = [word for option in options for word in ("-Xlinker", option)]
        return flags + [WITH_LOCATIONS] * (self._needs_lines and self.plan.lacks_lines)

    def _improve_link(self) -> None:
        from eqsel.build.lto import full, thin

        module, [unit] = self._printed(), self.plan.units
        if module is None or thin.was_distributed(self.scratch):
            return
        outcome = self._optimize(self._job(unit.name, unit.level, module))
        if outcome.status == "changed":
            link = Rebuild(self.plan.steps, str(self.scratch)).link()
            relink = full.Relink(link, self.plan.lto_clang, self.scratch)
            if not same_linkage(relink.output(module, False), Path(unit.output).read_bytes()):
                self.decline(f"{unit.name}: lld does not link the same again from its own IR")
                return
            replace_file(Path(unit.output), relink.output(outcome.output, True), is_precious=False)
        self.tell(unit.name, outcome)

    def _improve(self, rebuild: Rebuild) -> None:
        modules = {step: self._module_of(step, rebuild) for step in rebuild.steps if step.optimizes}
        outcomes = {step: self._outcome(step, module, rebuild) for step, module in modules.items()}
        better = {step: new.output for step, new in outcomes.items() if new.status == "changed"}
        if better:
            files = self._remade(rebuild, {step: modules[step] for step in better}, better)
            if not files:
                self.decline(f"{', '.join(step.name for step in better)}: {_NOT_REPRODUCED}")
                return
            for file, data in files.items():
                replace_file(Path(file), data, is_precious=False)
        for step, outcome in outcomes.items():
            self.tell(step.name, outcome)

    def _printed(self) -> bytes | None:
        folder = self.scratch / "printed"
        files = list(folder.iterdir()) if folder.is_dir() else []
        return without_heading(read_bytes(files[0])) if len(files) == 1 else None

    def _module_of(self, step: Step, rebuild: Rebuild) -> bytes:
        return self._printed() or rebuild.module_of(step, self._needs_lines)

    def _job(self, name: str, level: int, module: bytes) -> Job:
        options = replace(self.template.options, codegen_level=level)
        source, dialect = without_module_id(module), self.plan.dialect
        return replace(self.template, name=name, source=source, options=options, dialect=dialect)

    def _outcome(self, step: Step, module: bytes, rebuild: Rebuild) -> Outcome:
        outcome = self._optimize(job := self._job(step.name, step.codegen_level, module))
        is_measured = job.action == "recompile" and job.options.backend_check
        if job.dialect and is_measured and outcome.status == "changed":
            from eqsel.build.other_clangs import confirmed

            return confirmed(job, outcome, partial(rebuild.assembly_of, step))
        return outcome

    def _optimize(self, job: Job) -> Outcome:
        if job not in self._outcomes:
            self._outcomes[job] = self._first_outcome(job)
        return self._outcomes[job]

    def _first_outcome(self, job: Job) -> Outcome:
        if self.cache and (stored := self.cache.get(self.cache.key(job))):
            return stored
        from eqsel.build.sieve import is_idle

        if not self.explains and is_idle(job, self.cache):
            return Outcome("unchanged")
        return outcome_of(job, self.executor)

    def _remade(
        self, rebuild: Rebuild, modules: Mapping[Step, bytes], better: Mapping[Step, bytes]
    ) -> dict[str, bytes]:
        """The new outputs, or none if they cannot be trusted. A lone object is cached."""
        step, key = rebuild.steps[-1], ""
        if self.cache and step.is_compile and len(step.products()) == 1:
            # Where the folder matters, it shows in the compiler's own output.
            words = [word for word in step.words if not word.startswith(_NAMING_THE_FOLDER)]
            setting = repr((words, program_stamp(step.words[0]))).encode()
            parts = (setting, Path(step.output).read_bytes(), modules[step], better[step])
            if stored := self.cache.get(key := self.cache.key(Job("", b""), *parts)):
                return {step.output: stored.output}
        files = rebuild.checked_outputs(modules, better)
        if self.cache and key and files:
            self.cache.put(key, Outcome("changed", files[step.output]))
        return files
