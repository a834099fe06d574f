"""Compile a whole module to assembly or an object file."""

from __future__ import annotations

import re
from typing import Literal

from eqsel.backend.codegen import Machine, generate, machine_for, object_format
from eqsel.backend.worker import BackEndError, isolated
from eqsel.errors import InputError
from eqsel.ir.text.declarations import has_thread_locals
from eqsel.ir.text.lexing import NAME, split_commas, split_words
from eqsel.ir.text.module import Module
from eqsel.targets.model import architecture_of
from eqsel.targets.select import model_for

# Systems whose thread-local variables need a setting of the back end that llvmlite lacks.
_OTHER_TLS = re.compile(r"android(?!29|[3-9]\d)|riscv.*android|fuchsia|openbsd|cyg|ohos|liteos")
_LIST = re.compile(r"^@llvm\.global_([cd])tors = appending .*?\[\d+ x \{[^}]*\}\] (.*)$", re.M)
_SECTIONS = {"c": ".init_array", "d": ".fini_array"}
_DEFAULT_PRIORITY = 65535


def emit(text: str, kind: Literal["asm", "obj"], cpu: str | None = None, level: int = 2) -> bytes:
    """What `llc` gives. `cpu` applies to the functions that name none of their own."""
    module = Module(text)
    triple, module.codegen_level = module.triple, level
    model, _ = model_for(cpu, triple, {})
    if triple and model.triple and architecture_of(triple) != model.architecture:
        raise InputError(f"cannot compile a module for {triple} with --cpu {cpu}")
    if not (triple := triple or model.triple):
        raise InputError("cannot compile a module that has no target triple; name a CPU with --cpu")
    machine = machine_for(module, triple, model.cpu)
    if machine.code_model == "tiny":
        raise _beyond(machine, "the tiny code model")
    if _OTHER_TLS.search(triple) and has_thread_locals(text):
        raise _beyond(machine, "thread-local variables")
    if object_format(triple) == "ELF":
        text = with_init_arrays(text)  # llvmlite would write `.ctors`, which lld never runs
    try:
        return isolated(generate, text, machine, kind)
    except BackEndError as error:
        if "have an asm parser" in str(error):
            raise _beyond(machine, "inline assembly") from None
        raise InputError(f"cannot compile for {triple}: {error}") from None


def _beyond(machine: Machine, feature: str) -> InputError:
    return InputError(
        f"the embedded back end cannot compile {feature} for {machine.triple};"
        " write IR, and give that to llc"
    )


def with_init_arrays(text: str) -> str:
    """Replace `llvm.global_ctors` and `llvm.global_dtors` by what `llc` makes of them."""

    def lower(found: re.Match[str]) -> str:
        lines: list[str] = []
        for priority, function, key in sorted(_entries(found[2]), key=lambda entry: entry[0]):
            if (group := _group_of(key, text)) is not None:
                suffix = f".{priority}" if priority != _DEFAULT_PRIORITY else ""
                lines.append(
                    f"@eqsel.{found[1]}tor.{len(lines)} = private global {function},"
                    f' section "{_SECTIONS[found[1]]}{suffix}"{group}'
                )
        return "\n".join(lines)

    return _LIST.sub(lower, text)


def _entries(initializer: str) -> list[tuple[int, str, str]]:
    """Each priority, typed function and key, up to the null function that ends the list."""
    array = split_commas(initializer)[0]
    entries = []
    for element in split_commas(array[1:-1]) if array.startswith("[") else ():
        value = split_words(element)[1]
        if not value.startswith("{"):
            break
        priority, function, key = split_commas(value[2:-2])
        if function.endswith(" null"):
            break
        entries.append((min(int(priority.split()[1]) % 2**32, _DEFAULT_PRIORITY), function, key))
    return entries


def _group_of(key: str, text: str) -> str | None:
    """The comdat that ties an entry to its key. None if another object has both."""
    if not (named := re.search(rf"@({NAME})$", key)):
        return ""
    name = re.escape(named[1])
    line = re.search(rf"^(?:@{name} = |(?:define|declare) [^@\n]*@{name}\().*", text, re.M)
    words = split_words(line[0]) if line else ["declare"]
    if {"declare", "external", "extern_weak", "available_externally"} & set(words):
        return None
    comdat = next((word.rstrip(",") for word in words if re.match(r"comdat\b", word)), "")
    return f", comdat(${named[1]})" if comdat == "comdat" else comdat and f", {comdat}"
