"""What a clang command would do, as its driver tells with `-###`.

Asking takes as long as compiling a small file, and most commands of a build differ only in the
names of their files. Once two such answers differ in just those names, the others are inferred.
"""

from __future__ import annotations

import os
import re
import subprocess
from collections.abc import Sequence
from itertools import pairwise
from pathlib import PurePath
from typing import NamedTuple

from eqsel.build.clang import ECHOES, Step, program_stamp, with_flags

_WORD = re.compile(r'"((?:[^"\\]|\\.)*)"', re.S)
_STEP = re.compile(r'^(?: "(?:[^"\\]|\\.)*")+$', re.M | re.S)
_SOURCE = re.compile(r"(?!-)[-\w./+]+\.(c|cc|cpp|cxx)", re.A)
_PLAIN_NAME = re.compile(r"(?!-)[-\w./+]+", re.A)
_NAMING = {"-o": "-o", "-MF": "-dependency-file", "-MT": "-MT", "-MQ": "-MT"}  # as -cc1 has them
_MOST_PATTERNS = 256


class Answer(NamedTuple):
    version: int | None  # the major one; None for another compiler
    steps: list[Step]  # none if it refuses the command
    clang: str  # the program itself, behind any wrapper


class _Sample(NamedTuple):
    answer: Answer
    names: dict[str, str]
    is_general: bool

    def answer_for(self, names: dict[str, str]) -> Answer:
        first, *_ = words = self.answer.steps[0].words
        middle = (names.get(flag, word) for flag, word in pairwise(words[:-1]))
        return self.answer._replace(steps=[Step((first, *middle, names["source"]))])

    def predicts(self, names: dict[str, str], answer: Answer) -> bool:
        """A name that is made from another one shows only if that other one differs."""
        differ = (PurePath(names[flag]).stem != PurePath(self.names[flag]).stem for flag in names)
        return all(differ) and self.answer_for(names) == answer


_samples: dict[object, _Sample] = {}


def ask_driver(command: Sequence[str]) -> Answer:
    if not (found := _pattern_of(command)):
        return _ask(command)
    pattern, names = found
    if (earlier := _samples.get(pattern)) and earlier.is_general:
        return earlier.answer_for(names)
    answer = _ask(command)
    # A script may treat each file in its own way.
    if len(answer.steps) == 1 and program_stamp(command[0])[0] == os.path.realpath(answer.clang):
        is_general = earlier is not None and earlier.predicts(names, answer)
        if len(_samples) >= _MOST_PATTERNS:
            _samples.clear()
        _samples[pattern] = _Sample(answer, names, is_general)
    return answer


def _pattern_of(command: Sequence[str]) -> tuple[object, dict[str, str]] | None:
    """For a compile of one file: all else that steers the driver, and the names by their flags."""
    named = [(_NAMING[flag], word) for flag, word in pairwise(command) if flag in _NAMING]
    rest = [word for flag, word in pairwise(command) if flag not in _NAMING]
    sources, names = [word for word in rest if _SOURCE.fullmatch(word)], dict(named)
    if "-c" not in rest or len(sources) != 1 or any(word[:1] == "@" for word in rest):
        return None
    if len(names) < len(named) or not all(map(_PLAIN_NAME.fullmatch, names.values())):
        return None
    if not os.path.isfile(source := sources[0]):
        return None
    output = names.setdefault("-o", f"{PurePath(source).stem}.o")
    names.setdefault("-MT", output)
    names.setdefault("-dependency-file", f"{os.path.splitext(output)[0]}.d")
    names |= {"source": source, "-main-file-name": os.path.basename(source)}
    words = tuple((PurePath(word).suffix,) if word == source else word for word in rest)
    setting = command[0], program_stamp(command[0]), os.getcwd(), tuple(os.environb.items())
    return (words, setting), names


def _ask(command: Sequence[str]) -> Answer:
    question = with_flags(command, ["-###"])
    asked = subprocess.run(question, stdin=subprocess.DEVNULL, capture_output=True)
    text = os.fsdecode(asked.stderr)
    version = re.search(r"clang version (\d+)", text)
    steps = list(map(_read_step, _STEP.findall(text)))
    folder = re.search(r"^InstalledDir: (.*)", text, re.M)
    clang = os.path.join(folder[1], "clang") if folder else command[0]
    return Answer(int(version[1]) if version else None, [] if asked.returncode else steps, clang)


def _read_step(line: str) -> Step:
    words = [re.sub(r"\\(.)", r"\1", word, flags=re.S) for word in _WORD.findall(line)]
    for index, flag in enumerate(words[:-1]):
        if flag in ECHOES:
            words[index + 1] = re.sub(r"(?<!\\) -###(?= |$)", "", words[index + 1])
    return Step(tuple(words))
