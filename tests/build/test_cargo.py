"""`eqsel cargo` on an unchanged crate."""

import re

import pytest
from commands import ROOT, eqsel, needs, run, write_files

pytestmark = needs("clang-22", "ld.lld-22", "cargo")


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


def test_the_profile_cycle(tmp_path):
    if not re.search(r"LLVM version: 2[0-2]\.", run("rustc", "-vV").out):
        pytest.skip("needs a recent rustc, based on LLVM 22 at most")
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
