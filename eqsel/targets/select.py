"""Choose the model for a name, a file or a function."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import replace
from functools import cache
from pathlib import Path

from eqsel.errors import InputError, near_names
from eqsel.ir.host import host_target
from eqsel.targets.files import MODELS, read_toml, shipped_model, shipped_names
from eqsel.targets.model import CANONICAL, CpuModel, architecture_of
from eqsel.targets.user_files import is_file_name, is_readable, load_file

ChosenModel = tuple[CpuModel, str]  # a model, and a note for the user or ""

INDEX = MODELS.with_name("cpus.toml")
# For each architecture, LLVM's default CPU, and the models for no CPU in particular.
_DEFAULT_CPUS = {"x86_64": "x86-64", "aarch64": "generic", "riscv64": "generic-rv64"}
_GENERAL_MODELS = {
    "x86_64": ("x86-64", "x86-64-v2", "x86-64-v3", "x86-64-v4"),
    "aarch64": ("generic-aarch64",),
    "riscv64": ("sifive-u74", "sifive-p670"),
}
# The features that change which code is cheapest. In each chain, one implies those before it.
_FEATURE_CHAINS = {
    "x86_64": (("sse4.1", "sse4.2", "avx", "avx2", "avx512f", "avx512vl"), ("bmi",)),
    "aarch64": (("sve", "sve2"),),
    "riscv64": (("zba",), ("zbb",), ("v",)),
}

_loaded: dict[str, tuple[ChosenModel, dict[Path, bytes | None]]] = {}


def load_model(name_or_file: str) -> CpuModel:
    """The model for whatever `--cpu` accepts."""
    return _named(name_or_file, "")[0]


def model_files(name_or_file: str) -> list[Path]:
    """The user's files behind a `--cpu`: the one that it names, and those that this extends."""
    load_model(name_or_file)
    return list(_loaded.get(name_or_file, (None, {}))[1])


def model_for(cpu: str | None, triple: str, attributes: Mapping[str, str]) -> ChosenModel:
    """`cpu` decides if it is given; then the function's attributes; then the module's triple."""
    if cpu:
        return _named(cpu, architecture_of(triple))
    words = (attributes.get(key, "") for key in ("target-cpu", "target-features", "tune-cpu"))
    return _for_function(architecture_of(triple), *words)


def describes_architecture(attributes: Mapping[str, str], architecture: str) -> bool:
    """Whether a function's `target-cpu`, if it has one, is of this architecture."""
    return "target-cpu" not in attributes or bool(_nearest(attributes["target-cpu"], architecture))


@cache
def known_cpus() -> dict[str, dict[str, str]]:
    """By architecture, the model for each CPU that LLVM knows. "" holds the other architectures."""
    data = read_toml(INDEX)
    return {
        architecture: {cpu: model for model, cpus in groups.items() for cpu in cpus.split()}
        for architecture, groups in {**data["nearest"], "": data["other-architectures"]}.items()
    }


def _nearest(cpu: str, architecture: str) -> str:
    return known_cpus().get(architecture, {}).get(cpu, "")


def _named(name: str, architecture: str) -> ChosenModel:
    if name == "canonical":
        return CANONICAL, ""
    if name in shipped_names():
        return shipped_model(name), ""
    if name == "native":
        triple, attributes = host_target()
        return model_for(None, triple, attributes)
    # `generic` is a CPU of several architectures, so the module's own comes first.
    for known in (architecture, *known_cpus()):
        if known and _nearest(name, known):
            return _for_function(known, name, "", "")
    if _nearest(name, ""):
        return CANONICAL, f"no model for the architecture of {name}; using canonical"
    if is_file_name(name) or is_readable(Path(name)):
        return _from_file(name)
    names = {"canonical", "native", *shipped_names()}
    hint = near_names(name, names | {cpu for cpus in known_cpus().values() for cpu in cpus})
    if not hint.startswith("did you mean"):
        hint = near_names(name, names)
    raise InputError(f"unknown CPU `{name}`; {hint}")


def _from_file(name: str) -> ChosenModel:
    """Checking a file is slow and `model_for` runs for each function, so only edits reload it."""
    choice, stamps = _loaded.get(name, (None, {}))
    if choice and all(_stamp(path) == stamp for path, stamp in stamps.items()):
        return choice
    model, paths, notes = load_file(Path(name), load_model)
    if model.cpu and not _nearest(model.cpu, model.architecture):
        hint = near_names(model.cpu, known_cpus()[model.architecture])
        cause = f"key `cpu`: LLVM has no {model.architecture} CPU `{model.cpu}`; {hint}"
        raise InputError(cause, name)
    choice = model, "; ".join(notes)
    _loaded[name] = choice, {path: _stamp(path) for path in paths}
    return choice


def _stamp(path: Path) -> bytes | None:
    return path.read_bytes() if is_readable(path) else None


@cache
def _for_function(architecture: str, cpu: str, features: str, tune: str) -> ChosenModel:
    if architecture not in _DEFAULT_CPUS:
        note = f"no model for the architecture {architecture}; using canonical"
        return CANONICAL, note if architecture else ""
    compile_for = cpu if _nearest(cpu, architecture) else _DEFAULT_CPUS[architecture]
    base = shipped_model(_nearest(compile_for, architecture))
    tuned = _nearest(tune, architecture) if tune != "generic" else ""
    model = _best_fit(base, features, tuned, is_real=compile_for != _DEFAULT_CPUS[architecture])
    note = ""
    if cpu and cpu != compile_for:
        note = f"LLVM has no {architecture} CPU `{cpu}`; using the model {model.name}"
    elif cpu and cpu != model.cpu and model.cpu != tune:
        described = cpu if model is base else f"{cpu} with these features"
        note = f"no model for {described}; using the nearest, {model.name}"
    return _compiling_for(model, compile_for), note


@cache
def _compiling_for(model: CpuModel, cpu: str) -> CpuModel:
    return model if model.cpu == cpu else replace(model, cpu=cpu)


def _best_fit(base: CpuModel, features: str, tuned: str, is_real: bool) -> CpuModel:
    """The model that has the function's instructions; among those, the one it is tuned for.

    A real CPU keeps its kind of pipeline, which matters more than a feature.
    """
    chains = _FEATURE_CHAINS[base.architecture]
    telling = {feature for chain in chains for feature in chain}
    wanted = telling.intersection(base.features)
    for change in features.split(","):
        for chain in chains:
            if change[1:] in chain:
                place = chain.index(change[1:])
                wanted = (
                    wanted | {*chain[: place + 1]}
                    if change[0] == "+"
                    else wanted - {*chain[place:]}
                )

    def misfit(name: str) -> int:
        return len(wanted ^ telling.intersection(shipped_model(name).features))

    preferred = [name for name in (tuned, base.name) if name]
    if exact := next((name for name in preferred if not misfit(name)), None):
        return shipped_model(exact)
    others = dict.fromkeys(known_cpus()[base.architecture].values())
    names = [*preferred, *_GENERAL_MODELS[base.architecture], *others]
    if is_real:
        in_order = shipped_model(preferred[0]).in_order
        names = [name for name in names if shipped_model(name).in_order == in_order]
    return shipped_model(min(names, key=misfit))
