"""The steps of a clang command, and the parts of those."""

from __future__ import annotations

import os
import re
import shutil
from collections.abc import Sequence
from dataclasses import dataclass
from itertools import pairwise
from pathlib import Path

from eqsel.errors import InputError
from eqsel.files import is_stream

LLVM_MAJOR = 22
# Asked for remarks (here, of no pass), clang tracks lines, yet emits no debug info.
WITH_LOCATIONS = "-Rpass=^$"

_LINKER = re.compile(r"(^|-)(ld|lld|mold|collect2)([.\d]|$)")
# Flags followed by a file that clang writes. Products depend on the code; records do not.
_PRODUCTS = ("-o", "-split-dwarf-output", "-stack-usage-file")
_RECORDS = (
    "-dependency-file",
    "-diagnostic-log-file",
    "-header-include-file",
    "-opt-record-file",
    "-serialize-diagnostic-file",
)
# Flags followed by the command line itself, for the object to record.
ECHOES = ("-record-command-line", "-dwarf-debug-flags")
_NAMED_LEVELS = {"": 1, "g": 1, "s": 2, "z": 2, "fast": 3}
_DROPPED = ("-ftime-trace", "-stats-file=")
# With these, a flag that asks for the IR would be seen, or would meet the user's own.
_AGAINST_PRINTING = re.compile(r"-v$|-gcodeview|--?(print-|filter-print|ir-dump|preserve-ll)")
_UNSUPPORTED = {
    "-fembed-bitcode": "the embedded bitcode would not match the code",
    "-fmodule-output": "it also writes a C++ module",
    "-fcuda-is-device": "it is code for a device",
    "-fopenmp-is-target-device": "it is code for a device",
    "-fcuda-include-gpubinary": "it embeds code for a device",
}


@dataclass(frozen=True)
class Step:
    """One program that the driver runs. A compile ends in `-o OUTPUT -x LANGUAGE SOURCE`."""

    words: tuple[str, ...]

    @property
    def is_compile(self) -> bool:
        return self.words[1:2] == ("-cc1",) and self.words[-3:-2] == ("-x",)

    @property
    def is_link(self) -> bool:
        return bool(_LINKER.search(os.path.basename(self.words[0])))

    @property
    def source(self) -> str:
        return self.words[-1]

    @property
    def output(self) -> str:
        return self.products().get("-o", "")

    @property
    def codegen_level(self) -> int:
        """The level that clang gives its back end."""
        levels = [word[2:] for word in self.words if re.fullmatch(r"-O(\d*|[sz]|fast|g)", word)]
        last = levels[-1] if levels else "0"
        return min(int(last), 3) if last.isdigit() else _NAMED_LEVELS[last]

    @property
    def makes_code(self) -> bool:
        """Whether it turns a source file into code, now or through LTO."""
        return (
            self.is_compile
            and (bool({"-emit-obj", "-S"} & set(self.words)) or self._has("-flto"))
            and not self.words[-2].startswith("assembler")
            and not {"-disable-llvm-passes", "-E", "-fsyntax-only"} & set(self.words)
        )

    @property
    def optimizes(self) -> bool:
        return self.makes_code and self.codegen_level > 0

    @property
    def is_for_lto(self) -> bool:
        return self._has("-flto")

    @property
    def name(self) -> str:
        """Its source, without the number of the lld process that took it out of an archive."""
        return re.sub(r"(?<=\))\.\d+\.[0-9A-Fa-f]+\.o$", "", self.source)

    @property
    def obstacle(self) -> str:
        """Why eqsel cannot come between this compile's optimizer and back end, if it cannot."""
        read = [word for flag, word in pairwise(self.words) if flag not in _PRODUCTS + _RECORDS]
        if self.source == "-" or not os.path.isfile(self.source) or any(map(is_stream, read)):
            return "its source can be read only once"
        return next((why for flag, why in _UNSUPPORTED.items() if self._has(flag)), "")

    @property
    def has_debug_info(self) -> bool:
        return self._has("-debug-info-kind")

    @property
    def tracks_lines(self) -> bool:
        return self.has_debug_info or self._has("-Rpass") or self.words[-2] == "ir"

    @property
    def can_print_ir(self) -> bool:
        return not any(word in ECHOES or _AGAINST_PRINTING.match(word) for word in self.words)

    @property
    def fuses_everywhere(self) -> bool:
        """Whether the back end fuses even operations that lack `contract`. For IR it does not."""
        modes = [word for word in self.words if word.startswith("-ffp-contract=")]
        return modes[-1:] == ["-ffp-contract=fast"] and self.words[-2] != "ir"

    def products(self) -> dict[str, str]:
        return {flag: file for flag, file in pairwise(self.words) if flag in _PRODUCTS}

    def writing_to(self, stem: str) -> Step:
        """The same step, with every file that it writes named after `stem`."""
        words = [word for word in self.words if not word.startswith(_DROPPED)]
        for index, flag in enumerate(words[:-1]):
            if flag in _PRODUCTS or flag in _RECORDS:
                words[index + 1] = stem + flag
        return Step(tuple(words))

    def with_locations(self) -> Step:
        return Step((*self.words[:-3], WITH_LOCATIONS, *self.words[-3:]))

    def up_to_ir(self) -> Step:
        """Stop after the optimizer. The order of use lists steers the back end, so it is kept."""
        words = [word for word in self.words[:-3] if word not in ("-emit-obj", "-S")]
        return Step((*words, "-emit-llvm", "-emit-llvm-uselists", *self.words[-3:]))

    def from_ir(self, module: str) -> Step:
        """Run only the back end."""
        done = ("-discard-value-names", "-fthinlto-index=")
        words = [word for word in self.words[:-3] if not word.startswith(done)]
        return Step((*words, "-disable-llvm-passes", "-x", "ir", module))

    def to_assembly(self) -> Step:
        """In the plain syntax that eqsel's measurements read."""
        words = [word for word in self.words[:-3] if word not in ("-emit-obj", "-S")]
        words = [word.replace("-x86-asm-syntax=intel", "-x86-asm-syntax=att") for word in words]
        return Step((*words, "-S", "-fno-verbose-asm", *self.words[-3:]))

    def _has(self, flag: str) -> bool:
        return any(word.partition("=")[0] == flag for word in self.words)


def with_flags(command: Sequence[str], flags: Sequence[str]) -> list[str]:
    end = command.index("--") if "--" in command else len(command)  # only files follow that
    return [*command[:end], *flags, *command[end:]]


def printing_ir(folder: Path, last_pass: str = "rel-lookup-table-converter") -> list[str]:
    """The flags that print the module, with its use lists, after the pipeline's last transform."""
    last = f"-print-after={last_pass}"
    options = (last, f"-ir-dump-directory={folder}", "-preserve-ll-uselistorder")
    return [word for option in options for word in ("-mllvm", option)]


def program_stamp(program: str) -> tuple[object, ...]:
    """Changes when the program is replaced."""
    path = os.path.realpath(shutil.which(program) or program)
    try:
        found = os.stat(path)
    except OSError as error:
        raise InputError(f"cannot run the compiler: {error.strerror}", program) from None
    return path, found.st_size, found.st_mtime_ns
