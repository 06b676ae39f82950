"""Copies the systemd units that `nvidia-gpu-remediator setup` installs to deploy/, for other ways of installing."""

from tools import PROJECT, Files


def unit_files() -> Files:
    sources = sorted((PROJECT / "remediator/guard/systemd").iterdir())
    return {PROJECT / "deploy/systemd" / source.name: source.read_text() for source in sources}
