"""Finds metrics by name: the built-in ones, and plug-ins installed under an entry point."""

from functools import cache
from importlib.metadata import EntryPoint, entry_points

from tilescore.errors import InvalidMetric, UnknownMetric, suggestion
from tilescore.metrics.base import Metric
from tilescore.schemas.report import MetricInfo
from tilescore.schemas.settings import explained
from tilescore.schemas.spec import MetricChoice

ENTRY_POINT_GROUP = "tilescore.metrics"

BUILT_IN: dict[str, type[Metric]] = {}
"""Filled as the package is imported, since wrappers are built-ins that look others up here."""
_local: dict[str, type[Metric]] = {}
"""Classes that code in this process has named. A server's stays empty."""


def adopt(metric: type[Metric]) -> str:
    """A name by which this process finds the class, new each time that a notebook redefines it."""
    name = f"{metric.__module__}:{metric.__name__}"
    while _local.setdefault(name, metric) is not metric:
        name = f"_{name}"
    return name


def import_path(path: str, *, allowed: bool) -> None:
    """Make `package.module:Class` a known name in this process, if the caller may run code here."""
    if not allowed:
        raise UnknownMetric(
            f"A server imports no metric by path, such as {path}. Have its operator install it "
            f"under the entry-point group {ENTRY_POINT_GROUP}, and use that name."
        )
    if not EntryPoint.pattern.fullmatch(path):
        raise UnknownMetric(f"{path} is not of the form package.module:Class.")
    if path not in _local:
        _local[path] = _load(EntryPoint(path, path, ENTRY_POINT_GROUP))


def find(name: str) -> type[Metric]:
    """The metric class called `name`."""
    plugins = _plugins().get(name, [])
    if len(plugins) + (name in BUILT_IN) > 1:
        homes = " and ".join(plugin.value for plugin in plugins)
        raise InvalidMetric(f"More than one metric is installed as {name}. Rename {homes}.")
    if metric := BUILT_IN.get(name) or _local.get(name):
        return metric
    if plugins:
        return _load(plugins[0])
    raise UnknownMetric(f"There is no metric called {name}. {suggestion(name, names())}")


def build(choice: MetricChoice) -> Metric:
    """The metric that a protocol's entry names, with its options."""
    metric = find(choice.metric)
    with explained(f"The metric {choice.metric}", "option", metric):
        return metric.model_validate(choice.params)


def names() -> list[str]:
    """Every metric that a protocol can name."""
    return list(BUILT_IN | _plugins())


def catalogue() -> list[MetricInfo]:
    """What each metric measures, with its default options."""
    return [find(name).model_construct().describe(name) for name in names()]


@cache
def _plugins() -> dict[str, list[EntryPoint]]:
    by_name: dict[str, list[EntryPoint]] = {}
    for plugin in entry_points(group=ENTRY_POINT_GROUP):
        by_name.setdefault(plugin.name, []).append(plugin)
    return by_name


def _load(plugin: EntryPoint) -> type[Metric]:
    try:
        loaded = plugin.load()
    except Exception as error:
        raise InvalidMetric(
            f"The metric {plugin.value} cannot be imported: {error}. "
            "Install its package, or put its folder on PYTHONPATH."
        ) from error
    if not (isinstance(loaded, type) and issubclass(loaded, Metric)):
        raise InvalidMetric(f"{plugin.value} is not a subclass of tilescore.Metric.")
    return loaded
