"""What every dashboard shares: its variables, the links between them, and a grid that lays itself out."""

from collections.abc import Mapping, Sequence
from itertools import count

from grafana_foundation_sdk.builders import dashboard as builders
from grafana_foundation_sdk.cog.builder import Builder
from grafana_foundation_sdk.models import dashboard as models

FLEET, NODE, GPU = "nvidia-gpu-fleet", "nvidia-gpu-node", "nvidia-gpu-detail"
DATASOURCE = models.DataSourceRef(type_val="prometheus", uid="${datasource}")

CLUSTER = 'cluster="$cluster"'
"""In every selector. Where no series has that label, the variable is empty, and this matches them all."""

_EITHER_POD = '__name__=~"nvidia_smi_last_collect_success|nvidia_host_gpus"'  # Either may be the one that is down.
_TAG = "nvidia-gpu-exporter"
_GRID_WIDTH = 24

Line = tuple[int, Sequence[Builder[models.Panel]]]
"""A height, and the panels that share the grid's width evenly at that height."""


def dashboard(
    uid: str,
    title: str,
    description: str,
    variables: Sequence[builders.QueryVariable],
    sections: Mapping[str, Sequence[Line]],
    time_range: str = "6h",
    refresh: str = "1m",
) -> models.Dashboard:
    """`sections` are by title. One with an empty title has no heading."""
    siblings = builders.DashboardLink("GPU dashboards").type(models.DashboardLinkType.DASHBOARDS).tags([_TAG])
    source = builders.DatasourceVariable("datasource").label("Data source").type("prometheus")
    # One cluster at a time, since two may each have a node of the same name.
    cluster = variable("cluster", "Cluster", f"label_values({{{_EITHER_POD}}}, cluster)")
    built = (
        builders.Dashboard(title)
        .uid(uid)
        .description(description)
        .tags([_TAG])
        .time(f"now-{time_range}", "now")
        .refresh(refresh)
        .tooltip(models.DashboardCursorSync.CROSSHAIR)
        .link(siblings.keep_time(True))
        .variables([source, cluster, *variables])
        .build()
    )
    built.panels = _arrange(sections)
    for one in built.templating.list_val or ():  # the SDK sets these on every variable; the schema refuses them
        one.auto = one.auto_min = one.auto_count = None
    return built


def variable(name: str, label: str, query: str) -> builders.QueryVariable:
    return (
        builders.QueryVariable(name)
        .label(label)
        .datasource(DATASOURCE)
        .query(query)
        .refresh(models.VariableRefresh.ON_TIME_RANGE_CHANGED)
        .sort(models.VariableSort.NATURAL_ASC)
    )


def node_variable() -> builders.QueryVariable:
    return variable("node", "Node", f"label_values({{{_EITHER_POD}, {CLUSTER}}}, node)")


def link(title: str, uid: str, **variables: str) -> dict[str, str]:
    """A link from a table cell to another dashboard. Each of its `variables` is taken from the named column."""
    chosen = "".join(f"&var-{name}=${{__data.fields.{column}}}" for name, column in variables.items())
    return {
        "title": title,
        "url": f"/d/{uid}?${{__url_time_range}}&${{datasource:queryparam}}&${{cluster:queryparam}}{chosen}",
    }


def _arrange(sections: Mapping[str, Sequence[Line]]) -> list[models.Panel | models.RowPanel]:
    placed: list[models.Panel | models.RowPanel] = []
    ids, top = count(1), 0
    for title, lines in sections.items():
        if title:
            place = models.GridPos(h=1, w=_GRID_WIDTH, x=0, y=top)
            placed.append(builders.Row(title).id(next(ids)).grid_pos(place).build())
            top += 1
        for height, panels in lines:
            width = _GRID_WIDTH // len(panels)
            for column, builder in enumerate(panels):
                panel = builder.build()
                panel.id_val, panel.datasource = next(ids), DATASOURCE
                panel.grid_pos = models.GridPos(h=height, w=width, x=column * width, y=top)
                placed.append(panel)
            top += height
    return placed
