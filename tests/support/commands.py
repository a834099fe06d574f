"""Run eqsel as a user does, on a few small modules."""

import os
import shutil
import subprocess
import sys
import time
from contextlib import contextmanager, suppress
from pathlib import Path
from tempfile import TemporaryDirectory

import psutil
import pytest

ROOT = Path(__file__).resolve().parents[2]
EQSEL = [sys.executable, "-m", "eqsel"]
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


def needs(*programs):
    missing = [program for program in programs if not shutil.which(program)]
    return pytest.mark.skipif(bool(missing), reason=f"needs {' and '.join(missing)}")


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


def servers_in(runtime):
    """Each leads a session, and its command line names its folder."""
    found = []
    for each in psutil.process_iter(["cmdline"]):
        with suppress(ProcessLookupError):
            is_ours = f"{runtime}/eqsel-" in " ".join(each.info["cmdline"] or ())
            found += [each] * (is_ours and os.getsid(each.pid) == each.pid)
    return found


@contextmanager
def private_servers():
    """For `XDG_RUNTIME_DIR`, which must be short. Its servers end with it."""
    with TemporaryDirectory() as runtime:
        yield Path(runtime)
        for server in servers_in(runtime):
            with suppress(psutil.NoSuchProcess):
                server.kill()
