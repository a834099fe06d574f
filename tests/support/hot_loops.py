"""Loops around one choice, and a way to optimize them with counts made to order."""

import re
from itertools import pairwise
from pathlib import Path
from tempfile import TemporaryDirectory

from profiles import Counts, places_of, profile_text

from eqsel.backend.measure import measure_variants
from eqsel.ir.text.reader import normalize, read_module
from eqsel.options import Options
from eqsel.pipeline.driver import optimize_module
from eqsel.targets.select import load_model

STEADY, RANDOM = Counts(10000, 5000, 20), Counts(10000, 5000, 5000)
RARE = Counts(10000, 30, 30)


def loop(body, attributes=""):
    """`body` computes %next from %carried, %word and %table."""
    return f"""\
define i64 @f(ptr %table, ptr %words, i64 %n) {attributes} {{
entry:
  br label %loop
loop:
  %i = phi i64 [ 0, %entry ], [ %i.next, %latch ]
  %carried = phi i64 [ 1, %entry ], [ %next, %latch ]
  %at = getelementptr i64, ptr %words, i64 %i
  %word = load i64, ptr %at
  {body}
  br label %latch
latch:
  %i.next = add i64 %i, 1
  %done = icmp eq i64 %i.next, %n
  br i1 %done, label %exit, label %loop, !llvm.loop !0
exit:
  ret i64 %next
}}
!0 = distinct !{{!0}}
"""


def peaks(names):
    """A chain of maxima, from the first name to the last."""
    return "".join(
        f"""%at{step} = getelementptr i32, ptr %at, i64 {step}
  %half{step} = load i32, ptr %at{step}
  %sample{step} = zext i32 %half{step} to i64
  %product{step} = mul i64 %n, {old}
  %faded{step} = lshr i64 %product{step}, 8
  {new} = call i64 @llvm.umax.i64(i64 %faded{step}, i64 %sample{step})
  """
        for step, (old, new) in enumerate(pairwise(names))
    )


PEAKS = peaks(["%carried", "%first", "%second", "%next"])
WALK = """%slot = getelementptr i64, ptr %table, i64 %carried
  %key = load i64, ptr %slot
  %c = icmp ult i64 %key, %word
  %far = add i64 %carried, %n
  %next = select i1 %c, i64 %far, i64 %carried"""
DEEP_WALK = WALK.replace(
    "%key = load i64, ptr %slot",
    "%p = load ptr, ptr %slot\n  %q = load ptr, ptr %p\n  %key = load i64, ptr %q",
)
VECTOR = """%c = icmp ult i64 %word, %n
  %x = insertelement <2 x i64> zeroinitializer, i64 %word, i32 0
  %y = insertelement <2 x i64> splat (i64 3), i64 %i, i32 1
  %chosen = select i1 %c, <2 x i64> %x, <2 x i64> %y
  store <2 x i64> %chosen, ptr %table
  %next = add i64 %carried, %word"""
COUNT = """%c = icmp ult i64 %word, %n
  %one = zext i1 %c to i64
  %next = add i64 %carried, %one"""
TRIANGLE = """%c = icmp ult i64 %word, %n
  br i1 %c, label %arm, label %join
arm:
  %scaled = udiv i64 %n, %word
  br label %join
join:
  %term = phi i64 [ %scaled, %arm ], [ %word, %loop ]
  %next = add i64 %carried, %term"""
NESTED = """%c = icmp ult i64 %word, %n
  br i1 %c, label %outer, label %join
outer:
  %odd = trunc i64 %word to i1
  br i1 %odd, label %inner, label %merge
inner:
  %bumped = add i64 %word, 9
  br label %merge
merge:
  %some = phi i64 [ %bumped, %inner ], [ %n, %outer ]
  br label %join
join:
  %term = phi i64 [ %some, %merge ], [ %word, %loop ]
  %next = add i64 %carried, %term"""
PAIR = """%a = icmp ult i64 %word, %n
  %quotient = udiv i64 %i, %n
  %b = icmp ult i64 %quotient, %word
  %both = select i1 %a, i1 %b, i1 false
  br i1 %both, label %arm, label %join
arm:
  store i64 %i, ptr %table
  br label %join
join:
  %next = add i64 %carried, %word"""
FLOAT = """%real = bitcast i64 %carried to double
  %other = bitcast i64 %word to double
  %sum = fadd double %other, 1.5
  %half = fmul double %other, 0.5
  %c = icmp ult i64 %word, %n
  %chosen = select i1 %c, double %sum, double %half
  %scaled = fmul double %chosen, %real
  %next = bitcast double %scaled to i64"""
BYTE = """%slot = getelementptr i64, ptr %table, i64 %carried
  %key = load i64, ptr %slot
  %c = icmp ult i64 %key, %word
  %low = trunc i64 %carried to i8
  %byte = trunc i64 %i to i8
  %chosen = select i1 %c, i8 %byte, i8 %low
  %odd = or i8 %chosen, 1
  %next = zext i8 %odd to i64"""


def choose(text, *counts, cpu="skylake", profiled=None, elsewhere=0, **options):
    """Optimize with these counts for the conditions, in turn. Gives the module and the result.

    The rest of the program runs as many branches as `elsewhere` says.
    """
    module = read_module(f'target triple = "{load_model(cpu).triple}"\n{text}')
    with TemporaryDirectory() as folder:
        if counts:
            trained = read_module(profiled) if profiled else module
            places = places_of(trained)
            options["profile"] = f"{folder}/p"
            seen = dict(zip(places, counts * len(places), strict=False))
            if "%done = " in text:
                seen[places[-1]] = Counts(10000, 1, 1)  # the loop's own test
            Path(options["profile"]).write_text(profile_text(trained, seen) + _rest(elsewhere))
        result = optimize_module(module, Options(cpu=cpu, **options))
    return read_module(normalize(module.text())), result


def _rest(branches):
    other = read_module(loop("%next = add i64 %word, %carried").replace("@f(", "@rest("))
    counts = dict.fromkeys(places_of(other), Counts(branches, 1, 1))
    return profile_text(other, counts) if branches else ""


def sites(result):
    """But for the loop's own test."""
    return [site for site in result.functions[0].sites if site["value"] != "%done"]


def choices(result):
    return [(site["choice"], site["changed"], site["held"]) for site in sites(result)]


def extra_jumps(module, cpu="skylake"):
    """Conditional jumps beyond the loop's own, counted without the help of line numbers."""
    (code,) = measure_variants(module, module.functions, load_model(cpu))
    jump = re.compile(r"\t(j(?!mp)|b\.|[ct]bn?z)")
    return sum(bool(jump.match(line)) for line in code.assembly) - 1
