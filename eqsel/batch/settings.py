"""What `Options` refers to outside itself: rule files, a CPU model, a profile, this machine."""

from __future__ import annotations

import hashlib
import os

from eqsel.files import read_bytes
from eqsel.options import Options
from eqsel.rules.catalog import load_rules, rules_digest, shipped_sets


def check_options(options: Options) -> None:
    """Raise InputError for a bad setting, even one that no module would ever reach."""
    if options.rules != Options.rules:
        load_rules(options.rules)
    if options.cpu is not None:
        from eqsel.targets import load_model

        load_model(options.cpu)
    if options.profile is not None:
        from eqsel.profile.reader import read_profile

        read_profile(options.profile)


def named_files(options: Options) -> dict[str, bytes]:
    """The content of each of the user's files, under the name that the options give it."""
    rules = [spec for spec in options.rules if spec != "default" and spec not in shipped_sets()]
    names = [*rules, options.cpu, options.profile]
    return {name: read_bytes(name) for name in names if name and os.path.isfile(name)}


def settings_digest(options: Options) -> str:
    """Equal for two runs only if their options, and all that those stand for, are equal."""
    host = host_cpu() if options.cpu == "native" else ""
    described = (options, rules_digest(options.rules), named_files(options), host)
    return hashlib.sha256(repr(described).encode()).hexdigest()


def host_cpu() -> str:
    from eqsel.targets import load_model

    return load_model("native").name
