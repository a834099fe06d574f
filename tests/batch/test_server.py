"""The workers that stay between the commands of a build."""

import os
import shutil
import stat
import subprocess
import sys
from contextlib import suppress
from pathlib import Path
from tempfile import mkdtemp

import psutil
import pytest
from commands import improvable, needs, wait_until, write_files
from projects import SOURCES

pytestmark = needs("clang-22")
WITH_PATIENCE = """
import sys
from eqsel.batch import server
from eqsel.cli import main
server.IDLE_SECONDS = float(sys.argv.pop(1))
main()
"""


class Build:
    """A project whose servers have a folder of their own. A socket's path has to be short."""

    def __init__(self, folder):
        self.folder, self.runtime = write_files(folder, SOURCES), Path(mkdtemp())
        self.sockets = self.runtime / f"eqsel-{os.geteuid()}"

    def start(self, source="pad.c", flags="", patience=300, **env):
        env = {"XDG_RUNTIME_DIR": str(self.runtime), "EQSEL_NO_SERVER": ""} | env
        env["EQSEL_FLAGS"] = f"-v --no-cache {flags}"
        command = [sys.executable, "-c", WITH_PATIENCE, str(patience), "cc", "clang-22", "-O2"]
        return subprocess.Popen(
            [*command, "-c", source], cwd=self.folder, env=os.environ | env, stderr=subprocess.PIPE
        )

    def compile(self, **how):
        """Reading to the end also shows that no server holds the pipe."""
        said = (process := self.start(**how)).communicate(timeout=200)[1].decode()
        assert process.returncode == 0, said
        return said

    def servers(self):
        """Each leads a session, and its command line names this build's folder."""
        found = []
        for each in psutil.process_iter(["cmdline"]):
            with suppress(ProcessLookupError):
                is_ours = str(self.sockets) in " ".join(each.info["cmdline"] or ())
                found += [each] * (is_ours and os.getsid(each.pid) == each.pid)
        return found


@pytest.fixture
def build(tmp_path):
    yield (made := Build(tmp_path))
    for server in made.servers():
        server.kill()
    shutil.rmtree(made.runtime)


def test_one_private_server_serves_a_build_and_its_death_costs_nothing(build):
    assert "changed 1 of 1" in build.compile()
    improved, [server] = (build.folder / "pad.o").read_bytes(), build.servers()
    assert stat.S_IMODE(build.sockets.stat().st_mode) == 0o700
    worker = server.children()
    assert "changed 1 of 1" in build.compile()
    assert (build.servers(), server.children()) == ([server], worker)

    server.suspend()
    waiting = build.start()
    wait_until(lambda: psutil.Process(waiting.pid).net_connections("unix"))
    server.kill()
    assert b"changed 1 of 1" in waiting.communicate()[1]
    assert (build.folder / "pad.o").read_bytes() == improved
    assert "changed 1 of 1" in build.compile()
    assert len(build.servers()) == 1


def test_a_changed_file_gets_another_server_and_idle_ones_end(build):
    for name in ("one", "other"):
        write_files(build.folder, {"my.rules": f"; {name}\n"})
        build.compile(flags="--rules my.rules", patience=300 if name == "one" else 0.1)
    wait_until(lambda: len(list(build.sockets.glob("0.*"))) == len(build.servers()) == 1)
    write_files(build.folder, {"my.rules": "(broken"})
    assert b"my.rules:1" in build.start(flags="--rules my.rules").communicate()[1]


def test_an_abandoned_job_ends_its_server(build):
    write_files(build.folder, {"many.ll": "".join(improvable(f"f{n}", n + 5) for n in range(900))})
    command = build.start("many.ll")
    [server] = wait_until(build.servers)
    [worker] = wait_until(server.children)
    command.kill()
    command.communicate()
    wait_until(lambda: not build.servers() and not worker.is_running(), 30)


@pytest.mark.parametrize("is_open", [False, True])
def test_no_server_when_unwanted_or_when_others_could_reach_it(build, is_open):
    if is_open:
        build.sockets.mkdir()
        build.sockets.chmod(0o755)
    assert "changed 1 of 1" in build.compile(EQSEL_NO_SERVER="" if is_open else "1")
    assert not build.servers()
    assert not list(build.runtime.glob("*/*"))
