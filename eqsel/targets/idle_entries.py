"""Find the entries of a valid model file that nothing will ever look up."""

from __future__ import annotations

from collections.abc import Iterator, Mapping
from typing import Any

from eqsel.errors import near_names
from eqsel.ir.operators import OPERATORS
from eqsel.targets.files import shipped_model, shipped_names
from eqsel.targets.forms import COMPARISONS, CONSTANT_WORDS, INTEGER_TESTS
from eqsel.targets.model import CpuModel
from eqsel.targets.rows import Signature, parse_row, signature_name

_FLOAT_WORDS = ("x", "0", "c", "lanes", "computed", "fneg", "select")


def idle_entries(data: Mapping[str, Any], model: CpuModel) -> Iterator[str]:
    for table in ("operations", "overrides"):
        for form, text in data.get(table, {}).items():
            for signature in parse_row(text):
                if cause := _why_never(form, signature):
                    yield f"`{form}` never applies to {signature_name(signature)}: {cause}"
    used = {word.partition("*")[0] for timing in model.instructions for word in timing.split()}
    for unit in data.get("units", {}):
        if unit not in used:
            yield f"no instruction uses the unit `{unit}`"
    if listed := " ".join(data.get("instructions", {}).values()).split():
        known = _instruction_keys(model.architecture)
        for key in listed:
            if key not in known:
                hint = near_names(key, known)
                hint = f"; {hint}" if hint.startswith("did you mean") else ""
                yield f"no {model.architecture} model has `{key}`, so it may never apply{hint}"


def _instruction_keys(architecture: str) -> set[str]:
    models = [m for m in map(shipped_model, shipped_names()) if m.architecture == architecture]
    return {key for model in models for keys in model.instructions.values() for key in keys.split()}


def _why_never(form: str, signature: Signature) -> str:
    head, *words = form.removeprefix("value.").removeprefix("copy.").split()
    operator = OPERATORS.get(head) or OPERATORS.get(head.rpartition(".")[0])
    type = signature[0]
    if operator is None:
        return "" if words[0] in CONSTANT_WORDS else "it is priced by a word for a constant"
    if len(signature) == 2 and words[0] in (*INTEGER_TESTS, "fcmp"):
        return ""  # it goes by the type that is compared
    if operator.operand_kind not in ("any", type.kind):
        return f"`{operator.name}` does not take such operands"
    if operator.name == "select":
        words = words[1:]
    elif operator.shape not in ("same", "test"):
        return ""
    for word in words:
        is_test = word in (*COMPARISONS, "icmps", "fcmps", "carry")
        if (
            (word == "lanes" and not type.lanes)
            or (is_test and type.bits > 1)
            or (type.kind == "float" and word not in _FLOAT_WORDS)
        ):
            return f"no operand of that type is `{word}`"
    return ""
