"""Run functions of a module on this machine, through llvmlite's JIT."""

import ctypes
from functools import cache

import llvmlite.binding as llvm

from eqsel.ir.terms import constant_lanes
from eqsel.ir.text.headers import parse_header
from eqsel.ir.text.reader import read_module
from eqsel.ir.types import parse_type

_SLOT = 32  # bytes for each lane, so lanes of up to 256 bits


@cache
def _target():
    llvm.initialize_native_target()
    llvm.initialize_native_asmprinter()
    # The back end calls these for frem, fma and rounding.
    for library in ("libm.so.6", "libgcc_s.so.1"):
        llvm.load_library_permanently(library)
    return llvm.Target.from_default_triple()


def _places(type, path=()):
    """For each lane: its scalar type, the field it is in, that field's type, and its index."""
    if type.fields:
        return [
            p for index, field in enumerate(type.fields) for p in _places(field, (*path, index))
        ]
    return [(type.scalar, path, type, lane) for lane in range(type.lanes or 1)]


def _wrapper(function, name):
    """A function that passes lanes in memory, so that no calling convention matters."""
    lines, arguments, slot = [], [], 0

    def emit(text):
        lines.append(f"%t{len(lines)} = {text}")
        return f"%t{len(lines) - 1}"

    for parameter in function.parameters:
        type, value = parse_type(parameter.type), "poison"
        for scalar, _, _, lane in _places(type):
            address = emit(f"getelementptr i8, ptr %in, i64 {slot * _SLOT}")
            word = emit(f"trunc i256 {emit(f'load i256, ptr {address}, align 1')} to i{type.bits}")
            cast = "inttoptr" if scalar.kind == "ptr" else "bitcast"
            word = emit(f"{cast} i{type.bits} {word} to {scalar}")
            if type.lanes:
                word = emit(f"insertelement {type} {value}, {scalar} {word}, i32 {lane}")
            value, slot = word, slot + 1
        arguments.append(f"{type} {value}")
    type = parse_type(parse_header(function.header).result)
    result = emit(f"call {type} @{function.name}({', '.join(arguments)}) noinline")
    for slot, (scalar, path, field, lane) in enumerate(_places(type)):
        word = result
        if path:
            word = emit(f"extractvalue {type} {word}, {', '.join(map(str, path))}")
        if field.lanes:
            word = emit(f"extractelement {field} {word}, i32 {lane}")
        cast = "ptrtoint" if scalar.kind == "ptr" else "bitcast"
        word = emit(f"freeze i{scalar.bits} {emit(f'{cast} {scalar} {word} to i{scalar.bits}')}")
        word = emit(f"zext i{scalar.bits} {word} to i256")
        address = emit(f"getelementptr i8, ptr %out, i64 {slot * _SLOT}")
        lines.append(f"store i256 {word}, ptr {address}, align 1")
    return "\n".join([f"define void @{name}(ptr %in, ptr %out) {{", *lines, "ret void", "}\n"])


class Jit:
    """All functions of a module, compiled. Arguments are integers, floats or vectors of them."""

    def __init__(self, text, optimize=2):
        self._functions = {f.name: f for f in read_module(text).functions}
        wrappers = [_wrapper(f, f"run.{name}") for name, f in self._functions.items()]
        machine = _target().create_target_machine(opt=optimize)
        module = llvm.parse_assembly("\n".join([text, *wrappers]))
        module.verify()
        self._engine = llvm.create_mcjit_compiler(module, machine)
        self._engine.finalize_object()

    def run(self, name, arguments):
        """The result, as a constant term, of calling a function on constant terms."""
        type = parse_type(parse_header(self._functions[name].header).result)
        lanes = [lane for argument in arguments for lane in argument.detail]
        given = b"".join(lane.to_bytes(_SLOT, "little") for lane in lanes)
        out = ctypes.create_string_buffer(_SLOT * len(type.lane_types))
        address = self._engine.get_function_address(f"run.{name}")
        ctypes.CFUNCTYPE(None, ctypes.c_char_p, ctypes.c_void_p)(address)(given, out)
        words = [out.raw[start : start + _SLOT] for start in range(0, len(out), _SLOT)]
        return constant_lanes(type, [int.from_bytes(word, "little") for word in words])
