"""Where the commands start. A compile whose flags are remembered imports next to nothing."""

import sys

from eqsel.build.commands import die_of_ctrl_c, restore_locale
from eqsel.build.launcher import launch_if_remembered


def main() -> None:
    restore_locale()
    words = sys.argv[1:]
    if words[:1] in (["cc"], ["cargo"], ["flags"]):
        die_of_ctrl_c()
    if words[:1] == ["cc"]:
        launch_if_remembered(words[1:])
    from eqsel.cli import main as eqsel

    eqsel(words, prog_name="eqsel")


def cc() -> None:
    """`eqsel-cc`, for tools that take one word."""
    sys.argv.insert(1, "cc")
    main()


if __name__ == "__main__":
    main()
