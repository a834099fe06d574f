"""Where the commands start. A compile is first offered to a warm server, with nothing imported."""

import sys


def main() -> None:
    words = sys.argv[1:]
    if words[:1] == ["cc"] and words[1:] and (words[1][:1] != "-" or words[1] == "--identify"):
        from eqsel.build.client import delegate

        if scratch := delegate(words[1:]):
            words.insert(1, f"--resume={scratch}")
    from eqsel.cli import main as eqsel

    eqsel(words, prog_name="eqsel")


def cc() -> None:
    """`eqsel-cc`, for tools that take one word."""
    sys.argv.insert(1, "cc")
    main()


if __name__ == "__main__":
    main()
