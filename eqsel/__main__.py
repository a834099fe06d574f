"""`python -m eqsel`."""

from eqsel.cli import main

main(prog_name="eqsel")
