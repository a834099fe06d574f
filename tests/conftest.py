import signal

import pytest


@pytest.fixture(autouse=True, scope="session")
def ctrl_c():
    """A shell's background job inherits an ignored SIGINT, and would pass that on."""
    before = signal.signal(signal.SIGINT, signal.default_int_handler)
    yield
    signal.signal(signal.SIGINT, before)


@pytest.fixture(autouse=True, scope="session")
def private_cache(tmp_path_factory):
    """Tests neither read nor fill the user's cache, and ignore the user's build flags."""
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("EQSEL_CACHE_DIR", str(tmp_path_factory.mktemp("cache")))
        for name in ("EQSEL_FLAGS", "EQSEL_NO_SERVER"):
            patch.delenv(name, raising=False)
        yield
