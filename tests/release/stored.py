"""Opens the files that a release stored, and turns what was read into plain data that can be compared.

Each release has a folder here. That of 0.1.0 was filled by running that release:

  journals/    its engine's journal after repairs on the simulated node; together they hold every kind of action
  unfinished/  every file that its engine had written on that node when a repair paused or was interrupted
  node/        gpus.json after a quarantine, and xid-marks.json after a reset
  cluster/     objects from a real API server on which its controller and agent were at work, without managedFields
  config/      files that use every key, and the policy that its chart rendered
  read.yaml    what it read from each file in node/, cluster/ and config/

To pin a later release, copy in the files whose format it changed, then run `python -m tests.release.stored` in its
checkout to write read.yaml. Never edit or record again the folder of an earlier release.
"""

import dataclasses
import importlib.util
import json
import shutil
import tempfile
from collections.abc import Mapping
from pathlib import Path

import yaml

import exporter
from exporter.checks.demo import FAULTS
from exporter.gpu.demo import scenario
from exporter.host import history, kernel
from exporter.host.root import Root
from remediator.cluster import fleet, gpurepair, nodes, policy
from remediator.commands import sources_file

HERE = Path(__file__).parent
FIRST = HERE / "0.1.0"
STATE = "var/lib/nvidia-gpu-remediator"


def read_json(path):
    return json.loads(path.read_text())


def read_yaml(path):
    return yaml.load(path.read_text(), yaml.CSafeLoader)


def write_yaml(path, data):
    text = yaml.safe_dump(json.loads(json.dumps(data)), default_flow_style=None, width=116)
    path.write_text(f"# Recorded from release {exporter.__version__}. Do not edit.\n{text}")


def journal_path(node):
    """Return where a node keeps the journal of its first repair."""
    runs = node.at(f"{STATE}/runs")
    runs.mkdir(parents=True, exist_ok=True)
    return runs / "000001.json"


def plain(value, like=None):
    """Return the value as JSON would hold it. With `like`, only the fields and keys that `like` has are taken."""
    if dataclasses.is_dataclass(value):
        names = like if isinstance(like, dict) else [field.name for field in dataclasses.fields(value)]
        value = {name: getattr(value, name) for name in names}
    if isinstance(value, Mapping):
        items = {str(key): item for key, item in value.items()}
        if isinstance(like, dict):
            return {key: plain(items[key], like[key]) for key in like if key in items}
        return {key: plain(item) for key, item in items.items()}
    if isinstance(value, set | frozenset):
        value = sorted(value)
    if isinstance(value, list | tuple):
        if isinstance(like, list) and len(like) == len(value):
            return [plain(item, model) for item, model in zip(value, like, strict=True)]
        return [plain(item) for item in value]
    if value is None or isinstance(value, int | float):
        return value
    return str(value)


def files(release):
    return sorted(path for folder in ("node", "cluster", "config") for path in release.glob(f"{folder}/*"))


def read(path, scratch):
    """Return what the product reads from a stored file."""
    readers = {
        "gpus": lambda: _read_history(path, scratch),
        "xid-marks": lambda: kernel.parse_marks(path.read_text()),
        "repair": lambda: gpurepair.parse(read_json(path)),
        "fleet": lambda: fleet.parse(read_json(path)),
        "node": lambda: nodes.parse_node(read_json(path)),
        "policy": lambda: policy.load(path),
        "sources": lambda: sources_file.load(path),
        "xid-actions": lambda: kernel.load_policy(path),
        "demo": lambda: scenario.load(path, FAULTS),
        "images": lambda: _read_images(path, scratch),
    }
    (reader,) = (reader for start, reader in readers.items() if path.name.startswith(start))
    return reader()


def _read_history(path, scratch):
    (scratch / STATE).mkdir(parents=True)
    shutil.copy(path, scratch / STATE)
    return history.read(Root(scratch))


def _read_images(path, scratch):
    """The files that the list names must exist, and their paths are returned without the scratch directory."""
    script = Path(exporter.__file__).parents[1] / "deploy/bake/build.py"
    spec = importlib.util.spec_from_file_location("build", script)
    build = importlib.util.module_from_spec(spec)
    spec.loader.exec_module(build)
    for entry in read_yaml(path)["images"]:
        for key in entry.keys() & {"base", "sources", "driver_package"}:
            (scratch / entry[key]).touch()
    images = plain(build._read(Path(shutil.copy(path, scratch))))
    return json.loads(json.dumps(images).replace(f"{scratch}/", ""))


def pin():
    release, found = HERE / exporter.__version__, {}
    for path in files(release):
        with tempfile.TemporaryDirectory() as scratch:
            found[str(path.relative_to(release))] = plain(read(path, Path(scratch)))
    write_yaml(release / "read.yaml", found)


if __name__ == "__main__":
    pin()
