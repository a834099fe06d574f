"""Run eqsel as a user does, on a few small modules."""

import os
import shutil
import subprocess
import sys
import time
from glob import glob
from pathlib import Path

import pytest

ROOT = Path(__file__).resolve().parents[2]
EQSEL = [sys.executable, "-m", "eqsel"]
# Debian's packages that hold no program, and a file of each.
PACKAGES = {
    **{f"llvm-{n}-dev": f"/usr/lib/llvm-{n}/include/llvm/Pass.h" for n in (19, 22)},
    "libstdc++-dev": "/usr/include/c++/*/vector",
    "libc6-dev-arm64-cross": "/usr/aarch64-linux-gnu/include/stdio.h",
    "libc6-dev-riscv64-cross": "/usr/riscv64-linux-gnu/include/stdio.h",
    "libgcc-dev-arm64-cross": "/usr/lib/gcc-cross/aarch64-linux-gnu/*/libgcc.a",
    "libgcc-dev-riscv64-cross": "/usr/lib/gcc-cross/riscv64-linux-gnu/*/libgcc.a",
}
TRIPLE = 'target triple = "x86_64-unknown-linux-gnu"\n'
IDLE = "define i32 @idle(i32 %x) {\n  ret i32 %x\n}\n"
UNDOMINATED = """\
define i32 @f(i32 %x) {
  %a = add i32 %b, 1
  %b = add i32 %x, 1
  ret i32 %a
}
"""
TOO_DEEP = f"@g = global {'[1 x ' * 200_000}i8{']' * 200_000} zeroinitializer\n"


def improvable(name="f", divisor=16):
    """A divide by one of two constants, which every CPU does better without."""
    return f"""\
define i32 @{name}(i1 noundef %c, i32 noundef %n) {{
  %k = select i1 %c, i32 4, i32 {divisor}
  %r = udiv i32 %n, %k
  ret i32 %r
}}
"""


def run(*command, stdin=b"", env=None, check=None, **keywords):
    """A finished process, with `out` and `err` as text. `check` is the exit code to insist on."""
    done = subprocess.run(
        [str(word) for word in command],
        input=stdin.encode() if isinstance(stdin, str) else stdin,
        capture_output=True,
        env=os.environ | {name: str(value) for name, value in (env or {}).items()},
        timeout=600,
        **keywords,
    )
    done.out, done.err = (text.decode(errors="replace") for text in (done.stdout, done.stderr))
    assert check is None or done.returncode == check, done.out[-2000:] + done.err[-2000:]
    return done


def eqsel(*arguments, check=0, **keywords):
    done = run(*EQSEL, *arguments, check=check, **keywords)
    assert "Traceback" not in done.err
    return done


def needs(*tools):
    """Each is a program, or one of `PACKAGES`."""
    missing = [tool for tool in tools if not _is_installed(tool)]
    return pytest.mark.skipif(bool(missing), reason=f"needs {' and '.join(missing)}")


def _is_installed(tool):
    return bool(glob(PACKAGES[tool]) if tool in PACKAGES else shutil.which(tool))


def needs_plugin(*more):
    return needs("clang-22", "llvm-22-dev", "libstdc++-dev", *more)


def needs_to_run(machine, *more):
    """To link a C program for "aarch64", "riscv64" or "x86_64", and run it under qemu."""
    cross = {"aarch64": "arm64"}.get(machine, machine)
    libraries = [f"libc6-dev-{cross}-cross", f"libgcc-dev-{cross}-cross"] * (machine != "x86_64")
    return needs("clang-22", "ld.lld-22", f"qemu-{machine}", *libraries, *more)


def write_files(folder, files):
    for name, content in files.items():
        path = folder / name
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_bytes(content.encode() if isinstance(content, str) else content)
    return folder


def read_files(folder):
    paths = sorted(path for path in folder.rglob("*") if path.is_file())
    return {str(path.relative_to(folder)): path.read_bytes() for path in paths}


def wait_until(condition, seconds=120):
    deadline = time.monotonic() + seconds
    while not (value := condition()):
        assert time.monotonic() < deadline, "waited in vain"
        time.sleep(0.02)
    return value
