"""Profiles as earlier releases wrote them still give what they gave."""

import pytest
from hot_loops import WALK, choices, choose, loop

from eqsel.profile.merge import merge

# Of one call of `loop(WALK)`, whose select was never true. Each release made it a branch.
STORED = {
    "version 1": b"""\
eqsel-profile 1
site ae7151c3e0cc1159 9.0 100000 0 1 e334bf42 f
""",
    "version 2": b"""\
eqsel-profile 2
function 1 52b8234d {"function":"f","fingerprint":"ae7151c3e0cc1159"}
select 0 0 0 100000 99999 1 20386ba9 {"function":"f","fingerprint":"ae7151c3e0cc1159",\
"place":[9,0],"source":[]}
branch 1 0 1 99999 99998 1 4be8a90f {"function":"f","fingerprint":"ae7151c3e0cc1159",\
"place":[13,0],"source":[]}
load 100000 1 72e70577 {"function":"f","fingerprint":"ae7151c3e0cc1159","place":[6]}
""",
}


@pytest.mark.parametrize("version", STORED)
@pytest.mark.parametrize("is_merged", [False, True])
def test_a_stored_profile_gives_its_gain(tmp_path, version, is_merged):
    data = STORED[version]
    (tmp_path / "p").write_bytes(merge([("p", data, 1.0)]).encode() if is_merged else data)
    module, result = choose(loop(WALK), profile=str(tmp_path / "p"))
    assert choices(result) == [("branch", True, True)] and not result.notes
    assert "select" not in module.text()
