"""Choose between select and branch."""

from eqsel.pipeline.branches.chooser import BranchChooser

__all__ = ["BranchChooser"]
