"""Keep each run's results as a table in Apache Arrow.

The states that pool tiles move out of the tiles' records, into batches such as a worker writes.
A done run's batches are stored by metric when it is first read. The columns are written out here,
so that this step means the same whatever later becomes of the code that reads them.
"""

import json
from collections import defaultdict
from collections.abc import Iterator
from typing import Any

import numpy as np
import pyarrow as pa
import sqlalchemy as sa
from alembic import op

revision = "0009"
down_revision = "0008"

ID = sa.BigInteger().with_variant(sa.Integer(), "sqlite")
TILES_AT_ONCE = 256
OUTCOME = ("id", "coverage", "scale", "shift", "details", "warnings", "error", "device")
MOVED = ("parts", "evaded", "findings")

_RECORDS = sa.text(
    "SELECT tile_id, record FROM predictions WHERE run_id = :run AND tile_id > :after "
    "AND record IS NOT NULL ORDER BY tile_id LIMIT :limit"
)
_REWRITE = sa.text(
    "UPDATE predictions SET record = :record WHERE run_id = :run AND tile_id = :tile"
)


def upgrade() -> None:
    batches = op.create_table(
        "result_batches",
        sa.Column("id", ID, nullable=False),
        sa.Column("run_id", sa.Text(), nullable=False),
        sa.Column("data", sa.LargeBinary(), nullable=False),
        sa.ForeignKeyConstraint(
            ["run_id"], ["runs.id"], name="fk_result_batches_run_id", ondelete="CASCADE"
        ),
        sa.PrimaryKeyConstraint("id", name="pk_result_batches"),
    )
    op.create_index("ix_result_batches_run_id", "result_batches", ["run_id"])
    op.create_table(
        "run_results",
        sa.Column("run_id", sa.Text(), nullable=False),
        sa.Column("metric", sa.Text(), nullable=False),
        sa.Column("stratum", sa.Text(), nullable=False),
        sa.Column("estimate", sa.Text(), nullable=True),
        sa.Column("data", sa.LargeBinary(), nullable=False),
        sa.ForeignKeyConstraint(
            ["run_id"], ["runs.id"], name="fk_run_results_run_id", ondelete="CASCADE"
        ),
        sa.PrimaryKeyConstraint("run_id", "metric", "stratum", name="pk_run_results"),
    )
    op.add_column("runs", sa.Column("breakdown", sa.Text(), nullable=True))
    op.drop_table("run_metrics")

    connection = op.get_bind()
    for run in connection.scalars(sa.text("SELECT id FROM runs")).all():
        page = {"run": run, "after": -1, "limit": TILES_AT_ONCE}
        while stored := connection.execute(_RECORDS, page).all():
            records = {tile: json.loads(record) for tile, record in stored}
            data = _arrow(list(records.values()))
            connection.execute(batches.insert(), {"run_id": run, "data": data})
            rewritten = [
                {"run": run, "tile": tile, "record": _without_states(record)}
                for tile, record in records.items()
            ]
            connection.execute(_REWRITE, rewritten)
            page["after"] = stored[-1].tile_id


def _without_states(record: dict[str, Any]) -> str:
    return json.dumps({key: value for key, value in record.items() if key not in MOVED})


def _arrow(records: list[dict[str, Any]]) -> bytes:
    groups: defaultdict[tuple[str, str], list[dict[str, Any]]] = defaultdict(list)
    for tile, record in enumerate(records):
        for metric, band, row in _rows(record):
            groups[metric, band].append({"tile": tile, "metric": metric, "band": band, **row})
    rows = [row for group in groups.values() for row in group]
    state_types = {n: kind for group in groups.values() for n, kind in _type_states(group).items()}

    def column(name: str, kind: Any) -> Any:
        return pa.array([row.get(name) for row in rows], kind)

    columns = {
        "tile": column("tile", pa.int32()),
        "metric": column("metric", pa.string()).dictionary_encode(),
        "stratum": pa.array([""] * len(rows)).dictionary_encode(),
        "band": column("band", pa.string()).dictionary_encode(),
        "score": column("score", pa.float64()),
        "reason": column("reason", pa.string()),
        "outcome": column("outcome", pa.string()),
    }
    for name, kind in state_types.items():
        columns[name] = column(name, kind)
    batch = pa.record_batch(columns, metadata={"tiles": str(len(records))})
    with pa.ipc.new_file(sink := pa.BufferOutputStream(), batch.schema) as file:
        file.write_batch(batch)
    return bytes(sink.getvalue())


def _rows(record: dict[str, Any]) -> Iterator[tuple[str, str, dict[str, Any]]]:
    """A tile's own row, one for each metric, and one for each of its named bands."""
    outcome = {key: record[key] for key in (*OUTCOME, "evaded", "findings") if key in record}
    yield "", "", {"outcome": json.dumps(outcome)}
    for metric, score in record["scores"].items():
        parts = record.get("parts", {}).get(metric, {})
        bands = parts.get("@bands", {"": parts})
        reason = record["reasons"].get(metric)
        yield metric, "", {"score": score, "reason": reason, "parts": bands.pop("", {})}
        for band, band_parts in bands.items():
            yield metric, band, {"parts": band_parts}


def _type_states(group: list[dict[str, Any]]) -> dict[str, Any]:
    """Give each row's parts the names of their columns, and return those columns' types."""
    kinds = {}
    for name in dict.fromkeys(name for row in group for name in row.get("parts", ())):
        rows = [row for row in group if name in row["parts"]]
        try:
            # JSON wrote a NaN as null.
            arrays = [np.array(row["parts"][name], float) for row in rows]
        except (TypeError, ValueError):
            continue  # Only a mean of tiles could have such a part, and that needs no state.
        filled = (row["parts"][name] for row in rows if row["parts"][name] != [])
        are_whole = all(np.array(part).dtype.kind in "iub" for part in filled)
        dtype = "int64" if are_whole else "float64"
        shape = max((array.shape for array in arrays), key=len)
        form = json.dumps(shape[1:]) if shape else ""
        kind = pa.from_numpy_dtype(np.dtype(dtype))
        kinds[column := f"state.{name}:{dtype}{form}"] = pa.large_list(kind) if shape else kind
        for row, array in zip(rows, arrays, strict=True):
            values = array.astype(dtype)
            row[column] = values.ravel().tolist() if shape else values.item()
    return kinds
