"""`make bench`: run the benchmarks, print each figure beside its target, and exit 1 if one is missed."""

import argparse
import importlib
import os
import sys
from pathlib import Path

SUBJECTS = ("scrape", "node", "attribution", "host", "xid", "rules", "plan", "bundle", "fleet")
_COMPARED = ("scrape", "node")


def main() -> int:
    parser = argparse.ArgumentParser(prog="python -m benchmarks", description=__doc__)
    parser.add_argument("subjects", nargs="*", metavar="SUBJECT", help=f"some of {', '.join(SUBJECTS)} (default: all)")
    about_peer = "a checkout of another release, or a program that takes the same flags (default: release 0.1.0)"
    parser.add_argument("--peer", type=Path, metavar="PATH", help=about_peer)
    args = parser.parse_args()
    if unknown := set(args.subjects) - set(SUBJECTS):
        parser.error(f"no such subject: {', '.join(sorted(unknown))}")
    if args.peer and not _is_peer(args.peer):
        parser.error(f"{args.peer} is neither a program nor a checkout of this project")

    print(f"{os.cpu_count()} cores, load average {os.getloadavg()[0]:.1f}")
    missed = False
    for subject in args.subjects or SUBJECTS:
        run = importlib.import_module(f"benchmarks.{subject}").run
        for result in run(args.peer and args.peer.resolve()) if subject in _COMPARED else run():
            target = "" if result.at_most is None else f"at most {result.at_most:.4g}"
            line = f"{result.name:<62} {result.value:>10.5g} {result.unit:<7} {target}"
            print(line.rstrip() + ("  MISSED" if result.missed else ""), flush=True)
            missed |= result.missed
    print(f"load average {os.getloadavg()[0]:.1f}")
    return int(missed)


def _is_peer(path: Path) -> bool:
    if path.is_dir():
        return (path / "exporter" / "__main__.py").is_file()
    return os.access(path, os.X_OK)


if __name__ == "__main__":
    sys.exit(main())
