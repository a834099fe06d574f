"""Read calls and attributes by their grammar. A word that fits nowhere raises `Unrecognized`."""

from __future__ import annotations

import re

from eqsel.ir import flags as F
from eqsel.ir.instructions import Argument, Attribute, Attributes, Call
from eqsel.ir.text.constants import split_typed
from eqsel.ir.text.lexing import NAME, last_bracket, split_commas, split_words
from eqsel.ir.types import parse_type

_FLAG_WORDS = {**F.FLAGS, "fast": F.FAST}
_ATTRIBUTE = re.compile(
    r"(zeroext|signext|noext|inreg|noalias|nofree|nest|returned|nonnull|noundef|immarg|readnone"
    r"|readonly|writeonly|writable|allocalign|allocptr|dead_on_unwind|swift(?:self|async|error)"
    r"|byval|byref|preallocated|inalloca|sret|elementtype|captures|nofpclass|range|alignstack"
    r"|dereferenceable(?:_or_null)?|initializes|dead_on_return|nocapture)(?:\((.*)\))?"
    r'|("[^"]*")(?:=("[^"]*"))?'
)
_TYPE = re.compile(
    r"void|ptr|i\d+|half|b?float|double|fp128|x86_fp80|ppc_fp128|x86_amx|token"
    rf"|%{NAME}|(?:[<\[{{]|target\().*"
)
CONVENTION = re.compile(r"\w*cc\w*(?:\(\d+\))?|(?:amdgpu|spir|ptx|aarch64|intel|x86)_\w+")
_CONSTANT_EXPRESSION = re.compile(
    r"(?:splat|getelementptr|inttoptr|ptrtoint|ptrtoaddr|bitcast|addrspacecast|trunc|add|sub|xor"
    r"|ptrauth|dso_local_equivalent|no_cfi) "
)
_INVOKE = re.compile(rf"(.*)\n +to label (%{NAME}) unwind label (%{NAME})")


class Unrecognized(ValueError):
    pass


def take_flags(text: str) -> tuple[int, str]:
    flags = 0
    while (word := text.partition(" ")[0]) in _FLAG_WORDS:
        flags, text = flags | _FLAG_WORDS[word], text[len(word) + 1 :]
    return flags, text


def take_attributes(words: list[str]) -> Attributes:
    """Remove the attributes of a value from the start of `words`."""
    attributes = []
    while words:
        if words[0] == "align" and len(words) > 1:
            attributes.append(Attribute(words.pop(0), words[0]))
        elif match := _ATTRIBUTE.fullmatch(words[0]):
            attributes.append(Attribute(match[1] or match[3], match[2] or match[4] or ""))
        else:
            break
        del words[0]
    return tuple(attributes)


def all_attributes(words: list[str]) -> Attributes:
    """Words that can only be attributes. One that is not known is kept whole, as a name."""
    found = take_attributes(words)
    while words:
        found = (*found, Attribute(words.pop(0)), *take_attributes(words))
    return found


def parse_call(text: str) -> Call:
    opcode, _, text = text.partition(" ")
    tail = "" if opcode in ("call", "invoke") else opcode
    targets: tuple[str, ...] = ()
    if opcode == "invoke":
        if not (match := _INVOKE.fullmatch(text)):
            raise Unrecognized
        text, targets = match[1], (match[2], match[3])
    flags, text = take_flags(text.removeprefix("call ") if tail else text)
    words = split_words(text)
    convention = words.pop(0) if CONVENTION.fullmatch(words[0]) else ""
    attributes = take_attributes(words)
    type = words.pop(0)
    if not _TYPE.fullmatch(type):
        raise Unrecognized
    if words[0].startswith("addrspace("):
        type += f" {words.pop(0)}"
    signature = words.pop(0) if words[0].startswith("(") else ""
    callee, arguments = _take_callee(words)
    group = words.pop(0) if words and re.fullmatch(r"#\d+", words[0]) else ""
    bundles = words.pop(0) if words and words[0].startswith("[") else ""
    if words:
        raise Unrecognized
    parsed = tuple(map(_argument, split_commas(arguments)))
    spelling = tail, convention, signature, group, bundles
    return Call(parse_type(type), callee, parsed, attributes, flags, *spelling, targets)


def _take_callee(words: list[str]) -> tuple[str, str]:
    """A callee can be several words. It ends where a bracket follows it with no space between."""
    for index, word in enumerate(words):
        if word.endswith(")") and (start := last_bracket(word)) and word[:start] != "inrange":
            callee = " ".join([*words[:index], word[:start]])
            del words[: index + 1]
            return callee, word[start + 1 : -1]
    raise Unrecognized


def _argument(text: str) -> Argument:
    type, rest = split_typed(text)
    words = split_words(rest)
    attributes = take_attributes(words)
    value = " ".join(words)
    if len(words) != 1 and type.text != "metadata" and not _CONSTANT_EXPRESSION.match(value):
        raise Unrecognized
    return Argument((type, value), attributes)
