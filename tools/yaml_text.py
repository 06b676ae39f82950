"""Writes the YAML files that are generated whole."""

import json

import yaml


def document(comment: str, data: object) -> str:
    """Return the data under a comment. It passes through JSON, which turns tuples into lists and leaves no anchors."""
    header = "".join(f"# {line}\n" for line in comment.splitlines())
    plain = json.loads(json.dumps(data))
    return header + yaml.dump(plain, Dumper=_Dumper, sort_keys=False, width=116, allow_unicode=True)


class _Dumper(yaml.SafeDumper):
    """Keeps the lines of a text that has several, such as a PromQL expression."""


def _represent_text(dumper: _Dumper, text: str) -> yaml.ScalarNode:
    return dumper.represent_scalar("tag:yaml.org,2002:str", text, "|" if "\n" in text else None)


_Dumper.add_representer(str, _represent_text)
