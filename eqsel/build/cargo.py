"""Have cargo's rustc leave code generation to lld, and link through `eqsel cc`.

cargo rebuilds when the linker's path changes, yet keeps the names of symbols, which a profile
depends on. So the linker is a script in a folder that is named after eqsel's settings.
"""

from __future__ import annotations

import os
import re
import shlex
import subprocess
from collections.abc import Sequence
from pathlib import Path

from eqsel.build.clang import LLVM_MAJOR
from eqsel.build.lto.thin import EQSEL_CC
from eqsel.errors import InputError
from eqsel.files import make_parent, write_output

_SHOWS_LINKER_MESSAGES = (1, 86)
# Build scripts and procedural macros have no opt-level, unless a profile gives them one.
_WRAPPER = """\
#!/bin/sh
optimizes= linked= dynamic= lines={lines}
for word; do
  case $word in
    opt-level=* | -Copt-level=*) optimizes=${{word#*=}} ;;
    debuginfo=* | -Cdebuginfo=*) lines= ;;
    proc-macro | dylib | prefer-dynamic | build_script_*) dynamic=1 ;;
    linker={linker}) linked=1 ;;
  esac
done
if [ "${{optimizes:-0}}" != 0 ] && [ -z "$dynamic" ]; then
  [ -n "$linked" ] && exec {inner} "$@" {flags} $lines
  echo "eqsel: note: not optimized by eqsel: this crate is for another target or linker" >&2
fi
exec {inner} "$@"
"""


def cargo_environment(
    arguments: Sequence[str], clang: str, folder: Path, needs_lines: bool
) -> dict[str, str]:
    """Write the two scripts, and give the variables that make cargo use them."""
    host, release = _checked_rustc([word for word in arguments[:1] if word.startswith("+")])
    lld = _ask([clang, "-print-prog-name=ld.lld"]).strip()
    if f"LLD {LLVM_MAJOR}." not in _ask([lld, "--version"]):
        raise InputError(f"Rust needs clang {LLVM_MAJOR} and lld {LLVM_MAJOR}; see --clang", lld)
    linker, wrapper = folder / "clang", folder / "rustc-wrapper"  # rustc goes by the name
    program, choice = shlex.join((*EQSEL_CC, clang)), shlex.quote(f"--ld-path={lld}")
    link = f'exec {program} "$@" -fuse-ld=lld {choice}'
    flags = ["-Clinker-plugin-lto"]
    if release >= _SHOWS_LINKER_MESSAGES:
        flags.append("--force-warn=linker-messages")
    inner = os.environ.get("RUSTC_WRAPPER", "")
    text = _WRAPPER.format(
        lines="-Cdebuginfo=line-tables-only" * needs_lines,
        linker=shlex.quote(str(linker)),
        inner=shlex.quote(inner) if inner and Path(inner).name != wrapper.name else "",
        flags=shlex.join(flags),
    )
    for script, content in ((linker, f"#!/bin/sh\n{link}\n"), (wrapper, text)):
        make_parent(str(script))
        write_output(script, os.fsencode(content))
        script.chmod(0o755)
    target = re.sub(r"\W", "_", host).upper()
    return {"RUSTC_WRAPPER": str(wrapper), f"CARGO_TARGET_{target}_LINKER": str(linker)}


def _checked_rustc(toolchain: Sequence[str]) -> tuple[str, tuple[int, ...]]:
    """Its host and its release."""
    rustc = [os.environ["RUSTC"]] if os.environ.get("RUSTC") else ["rustc", *toolchain]
    said = dict(re.findall(r"^([\w ]+): (.*)", _ask([*rustc, "-vV"]), re.M))
    host, llvm = said.get("host", ""), said.get("LLVM version", "").partition(".")[0]
    if "linux" not in host or not llvm.isdigit():
        raise InputError("eqsel cargo needs a rustc for Linux that is based on LLVM", rustc[0])
    if int(llvm) > LLVM_MAJOR:
        raise InputError(
            f"its LLVM is {llvm}, and eqsel reads up to {LLVM_MAJOR}; choose an older toolchain,"
            " as in `eqsel cargo +1.95 build`",
            rustc[0],
        )
    return host, tuple(map(int, re.findall(r"\d+", said.get("release", ""))[:2]))


def _ask(command: Sequence[str]) -> str:
    try:
        done = subprocess.run(command, stdin=subprocess.DEVNULL, capture_output=True)
    except OSError as error:
        raise InputError(f"cannot run it: {error.strerror}", command[0]) from None
    if done.returncode:
        raise InputError(os.fsdecode(done.stderr).strip() or "it failed", command[0])
    return os.fsdecode(done.stdout)
