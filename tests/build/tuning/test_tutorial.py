"""Run the tutorial's commands, and the benchmark's. No figure is asserted."""

import re
import shlex
import sys

from commands import EQSEL, ROOT, needs_plugin, run

pytestmark = needs_plugin("make")


def test_the_tutorial_leads_to_a_hotspot_page_and_a_measurement(tmp_path):
    (tmp_path / "examples").symlink_to(ROOT / "examples")
    (launcher := tmp_path / "eqsel").write_text(f'#!/bin/sh\nexec {shlex.join(EQSEL)} "$@"\n')
    launcher.chmod(0o755)
    page = (ROOT / "docs/start/speed-up-a-program.md").read_text().replace("\\\n", "")
    script = "\n".join(re.findall(r"^\$ (.*)", page, re.M))
    script = re.sub(r"--time-limit \d+", "--time-limit 0", script)
    done = run("sh", "-ec", f'PATH="$PWD:$PATH"\n{script}', cwd=tmp_path, check=0)
    assert re.search(r"set\.c:\d+ in count_shared", done.out)
    assert "a.items[i] &lt; b.items[j]" in (tmp_path / "similar" / "hotspots.html").read_text()
    assert re.search(r"peed-up.* \d\.\d\dx \(95% interval", done.out)
    assert "\nthe same\n" in done.out
    is_plain = b"\nplain " in (tmp_path / "similar" / "similar.eqprof").read_bytes()
    assert ("measured no gain" if is_plain else "should save") in done.out


def test_the_benchmark_builds_and_times_a_program():
    script = ROOT / "examples" / "speedup" / "measure.py"
    done = run(sys.executable, script, "--seconds", 0, "lower_bound", check=0)
    assert re.fullmatch(r"lower_bound +\d\.\d\dx \(95%.*\ngeometric mean +\d\.\d\dx\n", done.out)
