"""Profiles made to order, so that tests need not build and run a program for each."""

from eqsel.lower.cfg.body import Body
from eqsel.profile.identity import fingerprint, profile_name
from eqsel.profile.probes import find_probes
from eqsel.profile.reader import HEADER, check_seed, check_value


def places_of(module):
    return list(dict.fromkeys(p.place for p in find_probes(Body(module, module.functions[0]))))


def profile_text(module, places):
    """A profile of the module's first function."""
    name, hashed = profile_name(module, module.functions[0]), fingerprint(module.functions[0])
    lines = [HEADER]
    for place, counts in places.items():
        check = check_value(check_seed(name, hashed, place), counts)
        numbers = " ".join(map(str, counts))
        lines.append(
            f"site {hashed:016x} {place.instruction}.{place.part} {numbers} {check:08x} {name}"
        )
    return "\n".join(lines) + "\n"
