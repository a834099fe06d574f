"""What LLVM calls the machine that eqsel runs on."""

from __future__ import annotations

from functools import cache


@cache
def host_target() -> tuple[str, dict[str, str]]:
    """The triple, and the attributes that `-march=native` would give a function."""
    import llvmlite.binding as llvm

    try:
        features = llvm.get_host_cpu_features().flatten()
    except RuntimeError:  # not every system reports them
        features = ""
    attributes = {"target-cpu": llvm.get_host_cpu_name(), "target-features": features}
    return llvm.get_process_triple(), attributes
