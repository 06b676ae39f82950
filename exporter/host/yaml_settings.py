"""Reads a few settings from a host's YAML or JSON file, which may also hold a token, without ever quoting it."""

from exporter.host.root import MIB, Root, UnreadableError


def read(root: Root, path: str, keys: tuple[str, ...]) -> dict[str, str]:
    """Return those of the top-level `keys` that the file sets to a plain value."""
    found = root.stat(path)
    if found is None:
        return {}
    signature = (found.st_ino, found.st_size, found.st_mtime_ns, found.st_ctime_ns)
    return root.remember((path, keys), signature, lambda: _parse(root, path, keys))


def _parse(root: Root, path: str, keys: tuple[str, ...]) -> dict[str, str]:
    text = root.text(path, MIB // 4)
    if not any(key in text for key in keys):
        return {}
    import yaml

    try:
        document = yaml.load(text, yaml.BaseLoader)  # it makes nothing but strings, lists and dictionaries
    except (yaml.YAMLError, RecursionError):
        raise UnreadableError(f"{path} is not valid YAML") from None
    if not isinstance(document, dict):
        raise UnreadableError(f"{path} is not a YAML mapping")
    return {key: document[key] for key in keys if isinstance(document.get(key), str)}
