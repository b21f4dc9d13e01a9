"""What an alias means.

A promotion names a submission: a run together with all its rescorings. So rescoring moves nothing,
and the alias has a run on each revision that those predictions were scored on. A rescoring with
another encoding is a new submission, or a run's owner could change what was promoted.
"""

import re
from collections.abc import Sequence

from sqlalchemy import func, select
from sqlalchemy.orm import Session

from tilescore.errors import suggestion
from tilescore.problems import Conflict, NotFound
from tilescore.schemas.views import AliasMove, AliasView, Page
from tilescore.service.benchmarks import queries as benchmarks
from tilescore.service.comparisons.scores import outdated
from tilescore.service.context import Service
from tilescore.service.paging import Paging
from tilescore.service.runs import queries as runs
from tilescore.service.tables import Benchmark, Promotion, Run, Token
from tilescore.service.tokens.service import Caller

RUN_ID = re.compile(r"r[0-9a-f]{12}")
NAME = re.compile(r"[A-Za-z0-9][A-Za-z0-9._-]{0,99}")


def current(session: Session, name: str) -> dict[str, Promotion]:
    """The last promotion to each alias of the benchmark of that name, unless it was removed."""
    last = select(func.max(Promotion.id)).where(Promotion.benchmark == name)
    standing = Promotion.id.in_(last.group_by(Promotion.alias)) & Promotion.run_id.is_not(None)
    by_alias = {step.alias: step for step in session.scalars(select(Promotion).where(standing))}
    return dict(sorted(by_alias.items()))


def find(session: Session, name: str, alias: str) -> Promotion:
    """The promotion by which an alias stands."""
    if alias not in (known := current(session, name)):
        raise NotFound(f"{name} has no alias {alias}. {suggestion(alias, known)}")
    return known[alias]


def scorings(session: Session, promotion: Promotion) -> Sequence[Run]:
    """The finished runs over the promoted predictions, with their encoding, oldest first."""
    if (promoted := session.scalar(select(Run).where(Run.id == promotion.run_id))) is None:
        return []
    return session.scalars(runs.scorings(promoted).order_by(Run.created_at)).all()


def run_of(session: Session, promotion: Promotion, benchmark: Benchmark) -> Run:
    """The alias's run on that revision, or else on the newest one that has one."""

    def fitness(run: Run) -> tuple[object, ...]:
        return (
            run.benchmark_id == benchmark.id,
            run.benchmark.revision,
            not outdated(run.metric_versions, run.benchmark),
            run.unranked is None,
            run.status == "done",
            run.id == promotion.run_id,
        )

    if not (candidates := scorings(session, promotion)):
        raise _stranded(promotion)
    return max(candidates, key=fitness)


def resolve(session: Session, benchmark: Benchmark, alias: str) -> Run | None:
    """`run_of` an alias. One that exists is never missing, even with no run on this revision."""
    promotion = current(session, benchmark.name).get(alias)
    return run_of(session, promotion, benchmark) if promotion else None


def by_run(session: Session, benchmark: Benchmark) -> dict[str, list[str]]:
    """The aliases of each of the revision's runs that has any."""
    names: dict[str, list[str]] = {}
    for alias, promotion in current(session, benchmark.name).items():
        names.setdefault(run_of(session, promotion, benchmark).id, []).append(alias)
    return names


def view(session: Session, promotion: Promotion, benchmark: Benchmark) -> AliasView:
    """An alias as it stands on that revision."""
    run = run_of(session, promotion, benchmark)
    return AliasView(
        alias=promotion.alias,
        run=run.id,
        benchmark=run.benchmark.label,
        model=run.model,
        version=run.version,
        promoted_at=promotion.created_at,
    )


def get(service: Service, caller: Caller, label: str, alias: str) -> AliasView:
    """One alias."""
    caller.require("submit", "read")
    with service.database.read() as session:
        benchmark = benchmarks.find(session, label)
        return view(session, find(session, benchmark.name, alias), benchmark)


def listing(service: Service, caller: Caller, label: str, paging: Paging) -> Page[AliasView]:
    """A benchmark's aliases, by name."""
    caller.require("submit", "read")
    with service.database.read() as session:
        benchmark = benchmarks.find(session, label)
        standing = [*current(session, benchmark.name).values()]
        first = paging.first_row([(promotion.alias,) for promotion in standing], str)
        rows, cursor = paging.cut(standing[first:], lambda promotion: (promotion.alias,))
        return Page[AliasView](items=[view(session, step, benchmark) for step in rows], next=cursor)


def history(
    service: Service, caller: Caller, label: str, alias: str, paging: Paging
) -> Page[AliasMove]:
    """Every promotion to an alias, and every removal of it, newest first."""
    caller.require("submit", "read")
    with service.database.read() as session:
        name = benchmarks.find(session, label).name
        query = select(Promotion, Token.name).join(Token)
        query = query.where(Promotion.benchmark == name, Promotion.alias == alias)
        if not (steps := session.execute(paging.query(query, Promotion.id, descending=True)).all()):
            find(session, name, alias)
    rows, cursor = paging.cut(steps, lambda row: (row.Promotion.id,))
    moves = [
        AliasMove(
            run=move.run_id,
            model=move.model,
            version=move.version,
            by=by,
            gate=move.gate_id,
            forced=move.forced,
            at=move.created_at,
        )
        for move, by in rows
    ]
    return Page[AliasMove](items=moves, next=cursor)


def require_runs(session: Session, name: str) -> None:
    """After deleting runs: refuse if a promoted one went, as its rescorings may lack tiles."""
    for promotion in current(session, name).values():
        if promotion.run_id not in [run.id for run in scorings(session, promotion)]:
            raise _stranded(promotion)


def _stranded(promotion: Promotion) -> Conflict:
    return Conflict(
        f"The alias {promotion.alias} would lose its promoted run. Promote another run to it "
        f"first, or run `tilescore alias delete {promotion.benchmark} {promotion.alias}`."
    )
