import signal

import pytest
from commands import private_servers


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
        patch.delenv("EQSEL_FLAGS", raising=False)
        yield


@pytest.fixture(autouse=True, scope="session")
def own_servers():
    with private_servers() as runtime, pytest.MonkeyPatch.context() as patch:
        patch.setenv("XDG_RUNTIME_DIR", str(runtime))
        patch.delenv("EQSEL_NO_SERVER", raising=False)
        yield
