"""Choose between select and branch."""

from eqsel.rewrite.branches.chooser import BranchChooser

__all__ = ["BranchChooser"]
