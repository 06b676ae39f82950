"""`make bench`: run the benchmarks, print each figure beside its target, and exit 1 if one is missed."""

import argparse
import importlib
import os
import sys
from pathlib import Path

SUBJECTS = ("scrape", "attribution", "host", "xid", "plan", "bundle", "fleet")


def main() -> int:
    parser = argparse.ArgumentParser(prog="python -m benchmarks", description=__doc__)
    parser.add_argument("subjects", nargs="*", metavar="SUBJECT", help=f"some of {', '.join(SUBJECTS)} (default: all)")
    parser.add_argument("--peer", type=Path, metavar="PATH", help="another exporter that takes the same flags")
    args = parser.parse_args()
    if unknown := set(args.subjects) - set(SUBJECTS):
        parser.error(f"no such subject: {', '.join(sorted(unknown))}")
    if args.peer and not os.access(args.peer, os.X_OK):
        parser.error(f"{args.peer} is not a program")

    print(f"{os.cpu_count()} cores, load average {os.getloadavg()[0]:.1f}")
    missed = False
    for subject in args.subjects or SUBJECTS:
        run = importlib.import_module(f"benchmarks.{subject}").run
        for result in run(args.peer and args.peer.resolve()) if subject == "scrape" else run():
            target = "" if result.at_most is None else f"at most {result.at_most:.4g}"
            line = f"{result.name:<62} {result.value:>10.5g} {result.unit:<7} {target}"
            print(line.rstrip() + ("  MISSED" if result.missed else ""), flush=True)
            missed |= result.missed
    return int(missed)


if __name__ == "__main__":
    sys.exit(main())
