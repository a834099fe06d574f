"""Ask the workers questions: each is a function of one module, and its answer is plain data."""

from __future__ import annotations

import io
import pickle
from collections.abc import Callable, Iterable, Sequence
from functools import partial
from typing import TYPE_CHECKING, Any, Generic, NamedTuple, TypeVar

from eqsel.batch.jobs import Executor, Job, Limits, Outcome
from eqsel.errors import InputError
from eqsel.files import display_name, file_size, read_bytes
from eqsel.options import Options

if TYPE_CHECKING:
    from eqsel.pipeline.run import Run

Answer = TypeVar("Answer")


class Question(NamedTuple, Generic[Answer]):
    name: str  # for messages. It is not in the cache's key, so no answer may hold it.
    study: Callable[[Run], Answer]  # a module-level function, or a `partial` of one
    options: Options
    source: bytes = b""  # none, if the study brings all that it needs


class Studies:
    """A question that fails has no answer. It is told to the user, and the others go on."""

    def __init__(self, executor: Executor, limits: Limits, say: Callable[[str], None]) -> None:
        self._executor, self._limits, self.say = executor, limits, say
        self.failures: list[Outcome] = []
        self.function_names: set[str] = set()
        self._said: set[str] = set()

    def ask(self, questions: Iterable[Question[Answer]]) -> list[Answer | None]:
        """The answers in order. Each question is drawn only when a worker is about to be free."""
        outcomes: dict[int, Outcome] = {}
        for index, (name, study, options, source) in enumerate(questions):
            job = Job(name, source, options, "study", limits=self._limits, study=study)
            self._executor.submit(job, partial(outcomes.__setitem__, index))
        self._executor.finish()
        return [self._answer(outcomes[index]) for index in sorted(outcomes)]

    def ask_of_modules(
        self,
        paths: Sequence[str],
        study: Callable[[Run], Answer],
        settings: Sequence[Options],
        is_late: Callable[[], bool] = bool,
    ) -> dict[str, list[Answer]]:
        """By name, the answer under each of `settings`, for the modules that gave them all."""
        asked: list[str] = []

        def questions() -> Iterable[Question[Answer]]:
            # Largest first, so that no worker is left with a long job at the end.
            for path in sorted(paths, key=file_size, reverse=True):
                if is_late():
                    return
                try:
                    name, source = display_name(path), read_bytes(path)
                except InputError as error:
                    self._answer(Outcome("error", error=error))
                    continue
                asked.extend([name] * len(settings))
                yield from (Question(name, study, options, source) for options in settings)

        found: dict[str, list[Answer]] = {display_name(path): [] for path in paths}
        for answer, name in zip(self.ask(questions()), asked, strict=True):
            found[name] += [] if answer is None else [answer]
        return {name: answers for name, answers in found.items() if len(answers) == len(settings)}

    def _answer(self, outcome: Outcome) -> Any:
        self.function_names.update(function.name for function in outcome.result.functions)
        messages = [f"note: {note}" for note in outcome.result.notes]
        if outcome.error:
            self.failures.append(outcome)
            messages = [f"{'error' if outcome.status == 'error' else 'warning'}: {outcome.error}"]
        for message in messages:
            if message not in self._said:
                self._said.add(message)
                self.say(message)
        return None if outcome.error else answer_in(outcome)


def answer_in(outcome: Outcome) -> Any:
    return _Records(io.BytesIO(outcome.output)).load()


class _Records(pickle.Unpickler):
    """Others may write to a shared cache, so an answer can make only terms and named tuples."""

    def find_class(self, module: str, name: str) -> Any:
        if module.startswith("eqsel."):
            found = super().find_class(module, name)
            if name in ("Term", "parse_type", "Slice") or hasattr(found, "_fields"):
                return found
        raise InputError(f"a stored result holds a {module}.{name}; try --no-cache")
