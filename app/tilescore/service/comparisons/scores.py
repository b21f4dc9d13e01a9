"""A run's scores packed by metric, which comparisons, gates and leaderboards all read."""

from collections.abc import Iterator, Mapping, Sequence
from functools import lru_cache

from sqlalchemy import bindparam, exists, insert, select
from sqlalchemy.orm import Session

from tilescore.errors import listed
from tilescore.problems import NotFound
from tilescore.results import MetricSummary, Summary, TileRecord
from tilescore.scoring import statistics
from tilescore.scoring.statistics import Estimate, Frame, Ledger, ScoredRun
from tilescore.scoring.version import differing, split_versions, versions_of
from tilescore.service.benchmarks import queries as benchmarks
from tilescore.service.benchmarks.suites import why_unavailable
from tilescore.service.context import Service
from tilescore.service.database import Database, chunks
from tilescore.service.runs import queries as runs
from tilescore.service.tables import Benchmark, Prediction, Run, RunMetric

Packed = list[dict[str, object]]
"""A run's rows of `RunMetric`."""
Sliced = tuple[Estimate | None, MetricSummary]

SLICED_RUNS = 50
"""How many runs' columns are in memory at once."""

_COLUMNS = select(RunMetric.run_id, RunMetric.scores).where(
    RunMetric.run_id.in_(bindparam("runs")), RunMetric.metric == bindparam("metric")
)


def frame_of(service: Service, benchmark: Benchmark) -> Frame:
    """A published revision's tiles, units and slices."""
    return _frame(service.database, benchmark.id, benchmark.fingerprint)


@lru_cache(maxsize=16)
def _frame(database: Database, benchmark_id: int, _fingerprint: str | None) -> Frame:
    with database.read() as session:
        tiles = benchmarks.tile_facts(session, benchmark_id)
        if not tiles or (benchmark := session.get(Benchmark, benchmark_id)) is None:
            raise NotFound("The benchmark has just been deleted.")
    return Frame(benchmarks.suite_of(benchmark), tiles)


def ledger_of(session: Session, run: Run) -> Ledger:
    """The run's scored and failed tiles, read a few at a time."""
    own = Prediction.run_id == run.id, Prediction.state.in_(["scored", "failed"])
    tile_ids = session.scalars(select(Prediction.tile_id).where(*own)).all()
    records = (
        TileRecord.model_validate_json(record)
        for some in chunks(tile_ids, 256)
        for record in runs.records(session, run, some).values()
    )
    return Ledger(runs.suite_of(run), records)


def pack(service: Service, run: Run, ledger: Ledger) -> Packed:
    """What `store` takes. It is made apart, so that no lock is held meanwhile."""
    if not _has_todays_metrics(run):
        return []
    frame = frame_of(service, run.benchmark)
    columns = statistics.pack(frame, ledger)
    rows: Packed = []
    for metric, column in columns.items():
        whole = statistics.estimate(frame, columns, metric)
        estimate = whole and whole.to_bytes()
        rows.append({"run_id": run.id, "metric": metric, "estimate": estimate, "scores": column})
    return rows


def store(session: Session, packed: Packed) -> None:
    """Keep the packed scores of a locked run."""
    if packed:
        session.connection().execute(insert(RunMetric), packed)


def outdated(versions: Mapping[str, int], benchmark: Benchmark) -> str | None:
    """Why a run with those versions cannot stand beside today's runs."""
    if unavailable := why_unavailable(benchmark):
        return unavailable
    suite = benchmarks.suite_of(benchmark)
    if changed := differing(versions, versions_of(suite), suite.metrics):
        return (
            f"It was scored with another version of {listed(changed)}. "
            "`tilescore rescore` scores its stored predictions again."
        )
    return None


def why_no_scores(run: Run) -> str | None:
    """None if the run is done, and today's metrics can pool what it stored."""
    if run.status != "done":
        return f"It is {run.status}, not done."
    return None if _has_todays_metrics(run) else outdated(run.metric_versions, run.benchmark)


def why_unranked(run: Run) -> str | None:
    """None if the run can stand beside today's runs."""
    return why_no_scores(run) or outdated(run.metric_versions, run.benchmark) or run.unranked


def _has_todays_metrics(run: Run) -> bool:
    today = versions_of(benchmarks.suite_of(run.benchmark))
    return split_versions(run.metric_versions)[0] == split_versions(today)[0]


def scored(service: Service, run: Run) -> ScoredRun:
    """A run in any state. Its columns hold every tile's score, so check the caller first."""
    if not (obstacle := why_no_scores(run)):
        _ensure_packed(service, [run.id])
    frame = frame_of(service, run.benchmark)
    return ScoredRun(
        id=run.id,
        benchmark=run.benchmark.label,
        metric_versions=run.metric_versions,
        unranked=why_unranked(run),
        warnings=Summary.model_validate_json(run.summary).warnings if run.summary else (),
        columns={} if obstacle else _Columns(service.database, frame, run.id, {}),
    )


def estimates(
    service: Service,
    benchmark: Benchmark,
    run_ids: Sequence[str],
    metric: str,
    tags: Mapping[str, str],
) -> dict[str, Estimate | None]:
    """One metric of runs that have scores, on a slice or, without `tags`, on every tile."""
    found: dict[str, Estimate | None] = {}
    for some in chunks(run_ids):
        if tags:
            own = on_slice(service, benchmark, some, [metric], tags)
            found |= {run_id: own[run_id][metric][0] for run_id in some}
            continue
        query = select(RunMetric.run_id, RunMetric.estimate)
        query = query.where(RunMetric.metric == metric, RunMetric.run_id.in_(some))
        _ensure_packed(service, some)
        with service.database.read() as session:
            rows = session.connection().execute(query)
            found |= {run_id: Estimate.from_bytes(own) if own else None for run_id, own in rows}
    return dict.fromkeys(run_ids) | found


def on_slice(
    service: Service,
    benchmark: Benchmark,
    run_ids: Sequence[str],
    metrics: Sequence[str],
    tags: Mapping[str, str],
) -> dict[str, dict[str, Sliced]]:
    """By run and by metric, the results on a slice. They are shared, so leave them unchanged."""
    _ensure_packed(service, run_ids)
    frame, key = frame_of(service, benchmark), tuple(sorted(tags.items()))
    found: dict[str, dict[str, Sliced]] = {run_id: {} for run_id in run_ids}
    for metric in metrics:
        slots = {run_id: _slot(frame, run_id, metric, key) for run_id in run_ids}
        for some in chunks((run_id for run_id in run_ids if not slots[run_id]), SLICED_RUNS):
            stored = _stored(service.database, some, metric)
            for run_id in some:
                read = {metric: stored[run_id]} if run_id in stored else {}
                columns = _Columns(service.database, frame, run_id, read)
                slots[run_id][:] = [statistics.on_slice(frame, columns, metric, tags)]
        for run_id, [result] in slots.items():
            found[run_id][metric] = result
    return found


@lru_cache(maxsize=10_000)
def _slot(
    frame: Frame, run_id: str, metric: str, tags: tuple[tuple[str, str], ...]
) -> list[Sliced]:
    """A place for a result, which never changes. Empty ones are filled many to a query."""
    return []


def _stored(database: Database, run_ids: list[str], metric: str) -> dict[str, bytes]:
    with database.engine.connect() as connection:
        return dict(connection.execute(_COLUMNS, {"runs": run_ids, "metric": metric}).all())


def _ensure_packed(service: Service, run_ids: Sequence[str]) -> None:
    """Runs that a migration left unpacked, or whose pooling was given up, are packed now."""
    bare = select(Run.id).where(~exists().where(RunMetric.run_id == Run.id))
    with service.database.read() as session:
        unpacked = [i for s in chunks(run_ids) for i in session.scalars(bare.where(Run.id.in_(s)))]
    for run_id in unpacked:
        with service.database.read() as session:
            ledger = ledger_of(session, run := runs.find(session, run_id))
        packed = pack(service, run, ledger)
        with service.database.write() as session:
            runs.find(session, run_id, lock=True)
            if session.scalar(bare.where(Run.id == run_id)):
                store(session, packed)


class _Columns(Mapping[str, bytes]):
    """Reads each metric's column when it is first asked for."""

    def __init__(
        self, database: Database, frame: Frame, run_id: str, read: dict[str, bytes]
    ) -> None:
        self._database, self._names, self._run_id = database, frame.suite.metrics, run_id
        self._read = read

    def __getitem__(self, metric: str) -> bytes:
        if metric not in self._names:
            raise KeyError(metric)
        if metric not in self._read:
            if not (stored := _stored(self._database, [self._run_id], metric)):
                raise NotFound(f"Run {self._run_id} has just been deleted.")
            self._read[metric] = stored[self._run_id]
        return self._read[metric]

    def __iter__(self) -> Iterator[str]:
        return iter(self._names)

    def __len__(self) -> int:
        return len(self._names)
