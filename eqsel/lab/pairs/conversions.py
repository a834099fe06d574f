"""A conversion as a pair. Each piece of code that it leaves open becomes a call."""

from __future__ import annotations

from eqsel.ir.text.lexing import local_names
from eqsel.rules.conversion_proof import SLOT, WIDTH, fragments
from eqsel.rules.pattern import Rule
from eqsel.verify.regions import Fragment

_TYPES = {"condition": "i1", "pointer": "ptr", "value": f"i{WIDTH}", "list of values": f"i{WIDTH}"}
_ATTRIBUTES = {"defined": " noundef", "readable": f" dereferenceable({WIDTH // 8})"}
_KEEPS_MEMORY = "nofree nosync"  # or an argument might not stay dereferenceable


def conversion_functions(rule: Rule) -> list[str]:
    promises = {guard.args[0].name: _ATTRIBUTES.get(guard.name, "") for guard in rule.guards}
    parameters = dict.fromkeys(
        f"{_TYPES[node.pinned]}{promises.get(node.name, '')} %{node.name}"
        for node in rule.left.walk()
        if node.pinned in _TYPES
    )
    declarations: dict[str, None] = {}
    lines = []
    for name, side in zip(("src", "tgt"), fragments(rule, "sdiv"), strict=True):
        lines.append(f"define void @{name}({', '.join(parameters)}) {_KEEPS_MEMORY} {{")
        lines += [*_blocks(side), *_exits(side, declarations), "}", ""]
    return [*lines, *declarations]


def _blocks(side: Fragment) -> list[str]:
    lines = []
    for block in side.blocks:
        lines += [f"{block.name[1:]}:", *(f"  {each}" for each in block.instructions)]
    if any(SLOT in local_names(line) for line in lines):
        lines.insert(1, f"  {SLOT} = alloca i{WIDTH}")
    return lines


def _exits(side: Fragment, declarations: dict[str, None]) -> list[str]:
    lines = []
    for label in dict.fromkeys(target for _, target in side.exits):
        edges = {block: values for (block, to), values in side.exits.items() if to == label}
        types = [type for type, _ in next(iter(edges.values()))]
        lines.append(f"{label[1:]}:")
        for index, type in enumerate(types):
            incoming = ", ".join(f"[ {row[index][1]}, {block} ]" for block, row in edges.items())
            lines.append(f"  {label}.{index} = phi {type} {incoming}")
        arguments = ", ".join(f"{type} {label}.{index}" for index, type in enumerate(types))
        lines += [f"  call void @rest.{label[1:]}({arguments})", "  ret void"]
        declarations[
            f"declare void @rest.{label[1:]}({', '.join(map(str, types))}) {_KEEPS_MEMORY}"
        ] = None
    return lines
