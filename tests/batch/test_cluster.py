"""`--scheduler`, on a Dask cluster on loopback whose workers cannot see the user's files."""

import os
import signal
import socket
import subprocess

import pytest
from commands import (
    EQSEL,
    ROOT,
    TOO_DEEP,
    TRIPLE,
    eqsel,
    improvable,
    read_files,
    wait_until,
    write_files,
)

from eqsel.batch import cluster
from eqsel.errors import InputError
from eqsel.options import Options

distributed = pytest.importorskip("distributed", reason="needs the dask extra")


@pytest.fixture(scope="module")
def client(tmp_path_factory):
    scratch = tmp_path_factory.mktemp("dask")
    settings = {"host": "127.0.0.1", "dashboard_address": "127.0.0.1:0", "local_directory": scratch}
    with (
        distributed.LocalCluster(n_workers=2, threads_per_worker=1, **settings) as local,
        distributed.Client(local) as client,
    ):
        yield client


def test_a_cluster_writes_what_local_workers_write_even_when_one_is_killed(client, tmp_path):
    modules = {f"in/{index}.ll": TRIPLE + improvable("f", 8 << index) for index in range(12)}
    settings = {
        "my.rules": "(rewrite same (select c x x) x)",
        "my.toml": 'version = 1\nextends = "base.toml"',
        "base.toml": 'version = 1\nextends = "znver3"\nload-latency = 9',
    }
    write_files(tmp_path, {**modules, **settings, "in/deep.ll": TOO_DEEP})
    # The names are relative, and the workers have another working directory.
    flags = ["--no-cache", "--rules", "default,my.rules", "--cpu", "my.toml"]
    arguments = ["opt", "in", "-o", "out", "--report", "out/report.json", *flags]
    eqsel(*arguments, cwd=tmp_path, check=1)
    expected = read_files((tmp_path / "out").rename(tmp_path / "local"))
    assert b"udiv" not in expected["0.ll"]

    pids = client.run(os.getpid)
    command = [*EQSEL, *arguments, "--scheduler", client.scheduler.address]
    with subprocess.Popen(command, cwd=tmp_path, stderr=subprocess.PIPE, text=True) as process:
        busy = wait_until(lambda: [worker for worker, jobs in client.processing().items() if jobs])
        os.kill(pids[busy[0]], signal.SIGKILL)
        said = process.stderr.read()
    assert process.returncode == 1, said
    assert "13 files, 12 changed, 1 failed" in said
    assert read_files(tmp_path / "out") == expected


@pytest.mark.parametrize(
    "command",
    [
        "mine -o out --cpu my.toml",
        "rules diff --rules my.rules --against search --cpu my.toml",
        "rules discover --rules my.rules -o -",
    ],
)
def test_the_laboratory_gives_the_same_on_a_cluster(client, tmp_path, command):
    settings = {
        "my.rules": "(rewrite same (select c x x) x)",
        "my.toml": 'version = 1\nextends = "znver3"',
    }
    module = (ROOT / "examples" / "demo.ll").read_text() + improvable()
    write_files(tmp_path, {"a.ll": module, **settings})
    arguments = [*command.split(), "a.ll", "--no-cache", "--function", "^(f|round_up_to_8)$"]
    local = eqsel(*arguments, cwd=tmp_path).out
    assert local.count("\n") > 1
    assert eqsel(*arguments, "--scheduler", client.scheduler.address, cwd=tmp_path).out == local


@pytest.mark.parametrize("scheme", ["tcp", "carrier-pigeon"])
def test_a_scheduler_that_cannot_be_reached_is_an_error(scheme, monkeypatch):
    monkeypatch.setattr(cluster, "_CONNECT_SECONDS", 0.3)
    with socket.socket() as deaf:
        deaf.bind(("127.0.0.1", 0))
        with pytest.raises(InputError, match="cannot reach the Dask scheduler"):
            cluster.Cluster(f"{scheme}://127.0.0.1:{deaf.getsockname()[1]}", Options())
