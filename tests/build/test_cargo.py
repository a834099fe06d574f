"""`eqsel cargo` on an unchanged crate."""

import re
import shlex

import pytest
from commands import EQSEL, ROOT, eqsel, needs, needs_plugin, run, write_files

from eqsel.build.tuning.products import is_instrumented

pytestmark = needs_plugin("ld.lld-22", "cargo")


def manifest(name, rest=""):
    return f'[package]\nname = "{name}"\nversion = "0.1.0"\nedition = "2021"\n{rest}'


PAD = (ROOT / "tests/data/pad.rs").read_text().partition("fn main")[0].replace("fn ", "pub fn ")
CRATE = {
    "Cargo.toml": manifest(
        "app", '[dependencies]\npadding.path = "padding"\nmacros.path = "macros"\n'
    ),
    "build.rs": 'fn main() { println!("cargo:rustc-env=GREETING=built"); }',
    "src/main.rs": """#![deny(warnings)]
fn main() {
    let sizes = (0..macros::limit!()).map(|n: u32| padding::pad(n.wrapping_mul(2654435761)));
    println!("{} {}", env!("GREETING"), sizes.fold(0u32, |sum, size| sum.rotate_left(5) ^ size));
}
""",
    "padding/Cargo.toml": manifest("padding"),
    "padding/src/lib.rs": PAD,
    "macros/Cargo.toml": manifest("macros", "[lib]\nproc-macro = true\n"),
    "macros/src/lib.rs": """use proc_macro::TokenStream;
#[proc_macro]
pub fn limit(_: TokenStream) -> TokenStream { "1000".parse().unwrap() }
""",
}


@pytest.fixture
def recent_rustc():
    if not re.search(r"LLVM version: 2[0-2]\.", run("rustc", "-vV").out):
        pytest.skip("needs a recent rustc, based on LLVM 22 at most")


@pytest.fixture
def small(tmp_path, recent_rustc):
    source = (ROOT / "tests/data/pad.rs").read_text()
    return write_files(tmp_path, {"Cargo.toml": manifest("app"), "src/main.rs": source})


@needs("gcc", "llvm-nm-22")
def test_rustflags_still_apply(small):
    (driver := small / "my-gcc").write_text('#!/bin/sh\ntouch "$0.ran"\nexec gcc "$@"\n')
    driver.chmod(0o755)
    flags = f"-Clinker={driver} -C llvm-args=-align-all-functions=12"
    env = {"RUSTFLAGS": flags, "EQSEL_FLAGS": "-v --strict"}
    assert ": changed " in eqsel("cargo", "run", "--release", cwd=small, env=env).err
    assert (small / "my-gcc.ran").exists()
    assert re.search(r"000 t \S*3pad", run("llvm-nm-22", small / "target/release/app").out)


@needs("gcc")
def test_a_crate_that_is_not_optimized_links_those_that_are(tmp_path, recent_rustc):
    optimized = CRATE["Cargo.toml"] + "[profile.dev.package.padding]\nopt-level = 2\n"
    write_files(tmp_path, CRATE | {"Cargo.toml": optimized})
    env = {"RUSTFLAGS": "-Clinker=gcc"}
    assert eqsel("cargo", "run", "--offline", cwd=tmp_path, env=env).out.startswith("built ")


def test_a_flag_that_lld_cannot_follow_leaves_the_crate_to_rustc(small):
    env = {"RUSTFLAGS": "-Cpasses=verify"}
    assert "cannot follow -Cpasses" in eqsel("cargo", "run", "--release", cwd=small, env=env).err
    eqsel(
        "cargo", "build", "--release", cwd=small, env=env | {"EQSEL_FLAGS": "--strict"}, check=101
    )


def test_cargo_knows_what_it_has_after_tune_stops(small):
    build = f"{shlex.join(EQSEL)} cargo build --release"
    for _ in range(2):
        flags = "--build", build, "--run", "false", "-o", "p"
        assert "the training run failed" in eqsel("tune", *flags, cwd=small, check=2).err
    assert not is_instrumented(small / "target/release/app")
    eqsel("cargo", "run", "--release", cwd=small, env={"EQSEL_FLAGS": "--instrument"})
    assert (small / "default.eqprof").exists()


def test_the_manuals_recipe_for_rustc(tmp_path, recent_rustc):
    [recipe] = re.findall(
        r"```sh\n(rustc .*?)```", (ROOT / "docs/builds/setup.md").read_text(), re.S
    )
    write_files(tmp_path, {"main.rs": (ROOT / "tests/data/pad.rs").read_text()})
    # The standard library would take most of the time.
    script = f'eqsel() {{ {shlex.join(EQSEL)} "$@" --function 4main3pad; }}\n{recipe}'
    assert ": changed " in run("sh", "-ec", script, cwd=tmp_path, check=0).err
    run("rustc", "-O", "main.rs", "-o", "plain", cwd=tmp_path, check=0)
    assert run(tmp_path / "main", check=0).out == run(tmp_path / "plain", check=0).out


def test_the_profile_cycle(tmp_path, recent_rustc):
    write_files(tmp_path, CRATE)
    arguments = ["run", "--release", "--offline"]
    expected = run("cargo", *arguments, cwd=tmp_path, check=0).out
    profile = tmp_path / "src/default.eqprof"

    def cargo(flags):
        done = eqsel("cargo", *arguments, cwd=tmp_path / "src", env={"EQSEL_FLAGS": flags})
        assert done.out == expected
        return done.err

    cargo("--instrument")
    trained = profile.read_text()
    assert "lib.rs" in trained
    said = cargo("-v --profile default.eqprof")
    assert re.search("libpadding.*: changed 1 of", said)
    assert "stale" not in said
    assert profile.read_text() == trained
    assert "Compiling" not in cargo("-v --profile default.eqprof")
    profile.write_text(trained * 2)
    assert "Compiling padding" in cargo("-v --profile default.eqprof")


def test_a_rustc_that_is_too_new(tmp_path):
    script = "#!/bin/sh\necho host: x86_64-unknown-linux-gnu\necho LLVM version: 23.1.0\n"
    (rustc := write_files(tmp_path, {"rustc": script}) / "rustc").chmod(0o755)
    assert "its LLVM is 23" in eqsel("cargo", "build", env={"RUSTC": rustc}, check=2).err


def test_a_missing_profile_fails_before_cargo_starts(tmp_path):
    env = {"EQSEL_FLAGS": "--profile gone.eqprof"}
    assert "gone.eqprof" in eqsel("cargo", "build", cwd=tmp_path, env=env, check=2).err
