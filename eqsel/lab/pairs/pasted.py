"""The IR in what people paste: a report's page, alive-tv's output, functions cut from a module.

Each line stays where it was, so that an error still names the right one.
"""

from __future__ import annotations

import re
from fractions import Fraction
from itertools import pairwise

from eqsel.ir.meaning import softfloat
from eqsel.ir.operators import OPERATORS
from eqsel.ir.text.constants import render_lane
from eqsel.ir.text.lexing import split_commas, split_words
from eqsel.ir.types import Type, int_type, parse_type, struct_type

_NAME = r'(?:[-\w$.]+|"[^"]*")'
_DEFINITION = re.compile(r"^define [^\n]*\{[ \t]*(?:;.*)?\n(?:.*\n)*?\}", re.M)
# Outside definitions, only what needs nothing else is kept.
_WHOLE = re.compile(r"target \w+ =|%\S+ = type |attributes #\d+ =|!\d+ = !\{[^!]*\}$")
_DEBUG = re.compile(r"^(#dbg_|(tail )?call void @llvm\.dbg\.).*| comdat(\(\S+\))?(?= )", re.M)
_TYPE = r"(?:<\d+ x \w+>|\{[^}]*\}|i\d+|half|bfloat|float|double|fp128|ptr)"
_ALIVE_INSTRUCTION = re.compile(rf"(%\S+ = )?(\S+)((?: [a-z]+)*?) ({_TYPE}(?: .*)?)")
_ALIVE_ATTRIBUTES = re.compile(
    r" (noundef|(sign|zero)ext|nonnull|returned|noalias|align \d+|\w+\([^%()]*\))(?= %)"
)
_ALIVE_OPERATORS = {
    **{name.replace(".", "_"): name for name in OPERATORS},
    **{name.replace(".with.", "_"): name for name in OPERATORS if ".with." in name},
    **{f"f{name}": name for name in ("minimum", "maximum", "minimumnum", "maximumnum")},
    **{"fmin": "minnum", "fmax": "maxnum", "is.fpclass": "is.fpclass"},
}


def pasted_ir(text: str) -> str:
    """A module, or "" if the text has no definition."""
    text = re.sub(r"\x1b\[[\d;]*m", "", text).replace("\xa0", " ")
    text = "\n".join(line.lstrip("> \t").rstrip() for line in text.splitlines()) + "\n"
    is_alive = bool(re.search(r"^\}\n+=>\n", text, re.M))
    found = list(_DEFINITION.finditer(text))
    lines = [line if _WHOLE.match(line) else "" for line in text.split("\n")]
    names = [m[1] for each in found if (m := re.search(rf"@({_NAME})\(", each[0]))]
    if not found or len(names) < len(found):
        return ""
    # The two sides have one name when they come from two files.
    renames = is_alive or names[::2] == names[1::2]
    for index, (definition, name) in enumerate(zip(found, names, strict=True)):
        body, start = definition[0], text.count("\n", 0, definition.start())
        if renames:
            role = ("src", "tgt")[index % 2] + str(index // 2 + 1) * (len(found) > 2)
            body = body.replace(f"@{name}(", f"@{role}(", 1)
        own = _from_alive(body) if is_alive else body.split("\n")
        lines[start : start + len(own)] = own
    text = _DEBUG.sub("", "\n".join(lines))
    nodes = set(re.findall(r"^(!\d+) =", text, re.M))
    text = re.sub(r",? ![\w.]+ (!\d+)\b", lambda use: use[0] * (use[1] in nodes), text)
    symbols = {name.strip('"') for name in re.findall(rf"@({_NAME})", text)}
    symbols -= {name.strip('"') for name in re.findall(rf"^define [^@]*@({_NAME})", text, re.M)}
    foreign = sorted(name for name in symbols if not name.startswith("llvm."))
    return text + "".join(f'declare void @"{name}"(...)\n' for name in foreign)


def _from_alive(definition: str) -> list[str]:
    text = re.sub(r"(%|^)#(\w*)%?", r"\1v.\2", definition, flags=re.M)
    header, *body = re.sub(r"align\((\d+)\)", r"align \1", text).split("\n")
    # Alive2 writes the result's attributes after the parameters.
    lines = [re.sub(r"^([^(]*\((?:[^()]|\([^()]*\))*\)).*", r"\1 {", header)]
    for line, following in pairwise([*body, ""]):
        if line == "assume i1 0" and following in ("", "}"):
            lines.append("unreachable")
        elif line.endswith(":"):
            lines.append(line.removeprefix("%"))
        else:
            lines.append(_instruction(_ALIVE_ATTRIBUTES.sub("", line).replace("(...", "(")))
    return lines


def _instruction(line: str) -> str:
    """A line that is not understood is left to LLVM's parser, which may take it or name it."""
    if match := re.fullmatch(r"(%\S+) = gep((?: [a-z]+)*) (ptr \S+), (\d+) x (i\d+ \S+)", line):
        element = "i8" if match[4] == "1" else f"[{match[4]} x i8]"
        return f"{match[1]} = getelementptr{match[2]} {element}, {match[3]}, {match[5]}"
    if match := re.fullmatch(r"(%\S+) = !range (i\d+) (\S+), \S+ (\d+), \S+ (\d+)", line):
        name, width, value, low, high = match.groups()
        size = (int(high) - int(low)) % 2 ** int(width[1:])
        return (
            f"{name} = bitcast {width} {value} to {width}  {name}.a = sub {width} {value}, {low}  "
            f"{name}.b = icmp ult {width} {name}.a, {size}  call void @llvm.assume(i1 {name}.b)"
        )
    if not (match := _ALIVE_INSTRUCTION.fullmatch(line)) or match[2] in ("call", "switch", "br"):
        return line
    name, word, flags, rest = match[1] or "", *match.groups()[1:]
    if word == "assume":
        return f"call void @llvm.assume({rest})"
    if word == "phi":
        type = parse_type(split_words(rest)[0])
        return re.sub(r"\[ (.*?), (%\S+) \]", lambda m: f"[ {_value(type, m[1])}, {m[2]} ]", line)
    rest, _, result = rest.partition(" to ")
    if word in ("scmp", "ucmp"):
        result = split_words(rest)[0]
        rest = rest[len(result) + 1 :]
    if word == "load" or not (operands := _operands(rest)):
        return line
    op = "ftrunc" if word == "trunc" and not result else _ALIVE_OPERATORS.get(word, word)
    operator, type = OPERATORS.get(op), operands[0][0]
    typed = [f"{each} {value}" for each, value in operands]
    if operator and operator.intrinsic:
        if op in ("abs", "ctlz", "cttz"):
            typed[1] = f"i1 {operands[1][1]}"
        test = int_type(1, type.lanes)
        shapes = {"test": test, "reduce": type.scalar, "other": struct_type(type, test)}
        returned = result or shapes.get(operator.shape, type)
        return f"{name}call{flags} {returned} @llvm.{operator.intrinsic}({', '.join(typed)})"
    if op == "shufflevector":
        lanes = [value.replace("4294967295", "poison") for _, value in operands[2:]]
        typed[2:] = [f"<{len(lanes)} x i32> <{', '.join(f'i32 {lane}' for lane in lanes)}>"]
    elif op == "extractvalue" or (operator and operator.shape in ("same", "test")):
        typed[1:] = [value for _, value in operands[1:]]
    elif op == "store":
        typed[2:] = split_commas(rest)[2:]
    return f"{name}{word}{flags} {', '.join(typed)}{f' to {result}' * bool(result)}"


def _operands(text: str) -> list[tuple[Type, str]]:
    """One with no type has that of the one before it."""
    found: list[tuple[Type, str]] = []
    for part in (each.strip() for each in split_commas(text)):
        typed = re.fullmatch(rf"({_TYPE}) (.+)", part)
        if not typed and not found:
            return []
        type = parse_type(re.sub(r"\{(\S.*)\}", r"{ \1 }", typed[1])) if typed else found[-1][0]
        found.append((type, _value(type, typed[2] if typed else part)))
    return found


def _value(type: Type, text: str) -> str:
    if type.lanes and text.startswith("{"):
        lanes = (_value(type.scalar, lane.strip()) for lane in text[1:-1].split(","))
        return f"<{', '.join(f'{type.scalar} {lane}' for lane in lanes)}>"
    if type.kind != "float" or type.lanes:
        return text
    if text in ("inf", "-inf"):
        return render_lane(type, type.infinity | type.sign_bit * (text[0] == "-"))
    if re.fullmatch(r"-?\d+\.\d+", text):
        return render_lane(type, softfloat.encode(type, Fraction(text), text[0] == "-"))
    is_bits = re.fullmatch(r"0x[\da-f]+", text) and int(text, 16) <= type.mask
    return render_lane(type, int(text, 16)) if is_bits else text
