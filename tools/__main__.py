"""Writes each generated file that is out of date, and names it."""

import sys

from tools import PROJECT, generators
from tools.blocks import MarkerError


def main() -> int:
    for generator in (*generators.WITHOUT_HELM, *generators.WITH_HELM):
        try:
            for path, text in generators.stale(generator).items():
                path.write_text(text)
                print(f"Wrote {path.relative_to(PROJECT)}")
        except (MarkerError, OSError) as error:
            print(f"{error}\nThe remaining files were not generated.", file=sys.stderr)
            return 1
    return 0


if __name__ == "__main__":
    sys.exit(main())
