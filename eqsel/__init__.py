"""An equality-saturation optimizer for selects in LLVM IR. Only `__all__` is public."""

from eqsel.version import __version__

__all__ = [
    "EGraph",
    "Form",
    "InputError",
    "Iteration",
    "Node",
    "Operation",
    "Optimized",
    "Size",
    "__version__",
    "measure",
    "optimize",
    "saturate",
]

TYPE_CHECKING = False  # importing `typing` would slow every compile of a build
if TYPE_CHECKING:
    from eqsel.api import Optimized, measure, optimize, saturate
    from eqsel.errors import InputError
    from eqsel.lab.ablation import Size
    from eqsel.lab.graphs.graph import EGraph
    from eqsel.lab.graphs.nodes import Form, Iteration, Node, Operation
else:
    _HOMES = {
        "InputError": "errors",
        "Size": "lab.ablation",
        "EGraph": "lab.graphs.graph",
        **dict.fromkeys(("Form", "Iteration", "Node", "Operation"), "lab.graphs.nodes"),
    }

    def __getattr__(name: str) -> object:
        from importlib import import_module

        if name in __all__:
            return getattr(import_module(f"eqsel.{_HOMES.get(name, 'api')}"), name)
        raise AttributeError(f"module 'eqsel' has no attribute {name!r}")
