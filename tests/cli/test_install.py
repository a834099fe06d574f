"""Installed away from the checkout, eqsel still finds its rule sets, CPU models and plugin."""

import shutil
import sys
import sysconfig

import pytest
from commands import ROOT, TRIPLE, improvable, needs, needs_plugin, run

from eqsel.paths import PREBUILT

pytest.importorskip("hatchling", reason="needs the test extra")
PIP = [sys.executable, "-m", "pip", "--quiet", "--disable-pip-version-check"]
OFFLINE = ["--no-deps", "--no-index", "--no-build-isolation"]


@pytest.fixture
def sources(tmp_path):
    copy = tmp_path / "sources"
    for folder in ("eqsel", "rulesets"):
        built = shutil.ignore_patterns("__pycache__", PREBUILT.name)
        shutil.copytree(ROOT / folder, copy / folder, ignore=built)
    for file in ("pyproject.toml", "hatch_build.py", "README.md", ".gitignore"):
        shutil.copy(ROOT / file, copy)
    return copy


def check_installing(requirement, tmp_path):
    target = tmp_path / "installed"
    run(*PIP, "install", *OFFLINE, "--target", target, requirement, check=0)
    shutil.rmtree(tmp_path / "sources")
    # -S leaves out the .pth files, one of which may lead back to the checkout.
    libraries = [target, sysconfig.get_path("purelib"), sysconfig.get_path("platlib")]
    environment = {"PYTHONPATH": ":".join(map(str, libraries))}
    command = [sys.executable, "-S", target / "bin/eqsel", "opt", "-", "--no-cache"]
    done = run(*command, stdin=TRIPLE + improvable(), env=environment, cwd=tmp_path, check=0)
    assert "lshr" in done.out
    assert "udiv" not in done.out
    program = (
        "import sys; from eqsel.egraph.rulebook import load_rulebook; "
        "print(len(load_rulebook(['default']).rules) > 0, 'eqsel.rules.parser' in sys.modules)"
    )
    loaded = run(sys.executable, "-S", "-c", program, env=environment, cwd=tmp_path, check=0)
    assert loaded.out.split() == ["True", "False"]
    assert (target / "eqsel/py.typed").exists()
    shipped = {path.name for path in (target / "eqsel/rulesets").iterdir()}
    assert shipped == {path.name for path in (ROOT / "rulesets").iterdir()}
    return command[:3], environment


def test_from_a_wheel(sources, tmp_path):
    run(*PIP, "wheel", *OFFLINE, "--wheel-dir", tmp_path, sources, check=0)
    [wheel] = tmp_path.glob("*.whl")
    check_installing(wheel, tmp_path)


@needs_plugin()
def test_an_installed_eqsel_builds_its_plugin(sources, tmp_path):
    installed, environment = check_installing(sources, tmp_path)
    environment |= {"EQSEL_CACHE_DIR": tmp_path / "cache", "XDG_RUNTIME_DIR": tmp_path}
    command = *installed, "cc", "clang-22", "-O2", "-c", ROOT / "tests/data/pad.c"
    done = run(*command, env=environment | {"EQSEL_FLAGS": "-v"}, cwd=tmp_path, check=0)
    assert "changed 1 of 1" in done.err


@needs("git")
def test_from_a_git_url(sources, tmp_path):
    git = ["git", "-c", "user.name=test", "-c", "user.email=test@localhost"]
    for arguments in (["init"], ["add", "."], ["commit", "--no-gpg-sign", "-m", "All"]):
        run(*git, *arguments, cwd=sources, check=0)
    check_installing(f"git+{sources.as_uri()}", tmp_path)
