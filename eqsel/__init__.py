"""An equality-saturation optimizer for selects in LLVM IR. Only `__all__` is public."""

from eqsel.version import __version__

__all__ = ["InputError", "Optimized", "__version__", "optimize"]

TYPE_CHECKING = False  # importing `typing` would slow every compile of a build
if TYPE_CHECKING:
    from eqsel.api import Optimized, optimize
    from eqsel.errors import InputError
else:

    def __getattr__(name: str) -> object:
        from importlib import import_module

        if name in __all__:
            home = "eqsel.errors" if name == "InputError" else "eqsel.api"
            return getattr(import_module(home), name)
        raise AttributeError(f"module 'eqsel' has no attribute {name!r}")
