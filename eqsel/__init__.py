"""An equality-saturation optimizer for selects in LLVM IR. Only `__all__` is public."""

from importlib import import_module
from typing import TYPE_CHECKING

from eqsel.errors import InputError
from eqsel.version import __version__

__all__ = ["InputError", "Optimized", "__version__", "optimize"]

if TYPE_CHECKING:
    from eqsel.api import Optimized, optimize
else:

    def __getattr__(name: str) -> object:
        if name in __all__:
            return getattr(import_module("eqsel.api"), name)
        raise AttributeError(f"module 'eqsel' has no attribute {name!r}")
