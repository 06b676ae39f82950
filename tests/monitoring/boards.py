"""The committed dashboards, read as Grafana reads them."""

import json
import re

from dashboards.catalogue import FOLDER

BOARDS = {path.stem: json.loads(path.read_text()) for path in sorted(FOLDER.glob("*.json"))}


def panels(board):
    return [panel for panel in board["panels"] if panel["type"] != "row"]


def panel(uid, title):
    return next(panel for panel in panels(BOARDS[uid]) if panel["title"] == title)


def interpolate(query, **variables):
    values = {
        "__range": "1h",
        "__range_s": "3600",
        "__interval": "1s",
        "__interval_ms": "1000",
        "__rate_interval": "1m",
        "cluster": "",
        "namespace": ".*",
        **variables,
    }
    return re.sub(r"\$([a-z_]+)", lambda match: values[match[1]], query)


def columns(table):
    """The title of each of a table's fields."""
    (organize,) = [step for step in table["transformations"] if step["id"] == "organize"]
    return organize["options"]["renameByName"]
