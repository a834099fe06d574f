"""Direct calls into LLVM's code generator. Any of them may kill the process; see `worker`."""

from __future__ import annotations

import re
from functools import cache
from typing import Any, NamedTuple

from eqsel.ir.text.dialects import Clang
from eqsel.ir.text.module import Module
from eqsel.ir.text.symbols import code_flags
from eqsel.targets.model import architecture_of

_CODE_MODELS = ("tiny", "small", "kernel", "medium", "large")  # as the module flag numbers them


class Machine(NamedTuple):
    triple: str
    cpu: str
    position_independent: bool = False
    code_model: str = "small"
    level: int = 2
    clang: Clang | None = None  # whose back end is to be used, in place of eqsel's own


def machine_for(module: Module, triple: str, cpu: str) -> Machine:
    """The code generator that a build of `module` uses, as far as that carries over to `triple`."""
    flags = code_flags(module)
    is_own = not module.triple or architecture_of(module.triple) == architecture_of(triple)
    code_model = _CODE_MODELS[flags.get("Code Model", 1) if is_own else 1]
    return Machine(triple, cpu, bool(flags.get("PIC Level")), code_model, module.codegen_level)


@cache
def _llvm() -> Any:
    import llvmlite.binding as llvm

    llvm.initialize_all_targets()
    llvm.initialize_all_asmprinters()
    llvm.initialize_native_asmparser()
    return llvm


@cache
def _target_machine(machine: Machine, verbose: bool) -> Any:
    # These settings give the same code as `llc`.
    target = _llvm().Target.from_triple(machine.triple)
    relocation = "pic" if machine.position_independent else "default"
    # llvmlite lacks the tiny model. Code for the small one also works wherever that would.
    code_model = machine.code_model.replace("tiny", "small")
    created = target.create_target_machine(
        machine.cpu, opt=machine.level, reloc=relocation, codemodel=code_model
    )
    created.set_asm_verbosity(verbose)
    return created


def generate(text: str, machine: Machine, kind: str = "bare") -> bytes:
    """An object file ("obj"), or assembly with comments ("asm") or without ("bare")."""
    llvm, target = _llvm(), _target_machine(machine, kind == "asm")
    if not re.search("^target datalayout", text, re.M):
        text = f'target datalayout = "{target.target_data}"\n{text}'
    if not re.search("^target triple", text, re.M):
        text = f'target triple = "{machine.triple}"\n{text}'
    with llvm.create_context() as context, llvm.parse_assembly(text, context) as module:
        module.verify()
        output = target.emit_object(module) if kind == "obj" else target.emit_assembly(module)
    return output if isinstance(output, bytes) else str(output).encode()


def load_natively(text: str) -> Any:
    """An engine that has the module's code in this process, for as long as it is kept."""
    llvm = _llvm()
    target = llvm.Target.from_triple(llvm.get_process_triple()).create_target_machine(jit=True)
    engine = llvm.create_mcjit_compiler(llvm.parse_assembly(text), target)
    engine.finalize_object()
    return engine


def object_format(triple: str) -> str:
    return str(_llvm().get_object_format(triple))


def combine(text: str) -> bytes:
    """The module after LLVM's InstCombine, run with no knowledge of the CPU."""
    llvm = _llvm()
    with llvm.create_context() as context, llvm.parse_assembly(text, context) as module:
        target = _target_machine(Machine(module.triple or llvm.get_process_triple(), ""), False)
        builder = llvm.create_pass_builder(target, llvm.create_pipeline_tuning_options())
        passes = llvm.create_new_module_pass_manager()
        passes.add_instruction_combine_pass()
        passes.run(module, builder)
        return str(module).encode()


def optimize(text: str, triple: str, cpu: str) -> bytes:
    """The module after the passes of `opt -O2`. With no triple, it keeps its data layout."""
    llvm = _llvm()
    target = _target_machine(Machine(triple or llvm.get_process_triple(), cpu), False)
    with llvm.create_context() as context, llvm.parse_assembly(text, context) as module:
        if triple:
            module.data_layout = str(target.target_data)
        builder = llvm.create_pass_builder(target, llvm.create_pipeline_tuning_options(2))
        builder.getModulePassManager().run(module, builder)
        return str(module).encode()
