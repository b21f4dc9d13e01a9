"""A run's own keys for the encoding of its predictions. They are stored as canonical JSON."""

import json
from collections.abc import Mapping
from typing import Any

from tilescore.errors import InvalidInput, TooLarge, listed
from tilescore.schemas.encoding import Encoding, overridden
from tilescore.service.benchmarks.queries import suite_of
from tilescore.service.tables import Benchmark, Run

MAX_BYTES = 65_536
"""Every row of a leaderboard carries its run's encoding."""


def checked(benchmark: Benchmark, keys: Mapping[str, Any]) -> str:
    """The keys in one spelling, if the benchmark's protocol can take them.

    A null stays, as it unsets the protocol's own key.
    """
    if len(json.dumps(keys)) > MAX_BYTES:
        raise TooLarge(
            f"A run's encoding may be {MAX_BYTES:,} bytes of JSON. A longer table of labels "
            "belongs in the benchmark's protocol."
        )
    suite_of(benchmark).protocol.with_encoding(keys)
    spelt = Encoding.model_validate(keys).model_dump(mode="json")
    if "accept" in spelt:
        spelt["accept"] = sorted(set(spelt["accept"]))
    unset = {key: None for key, value in keys.items() if value is None}
    encoding = json.dumps(unset | spelt, sort_keys=True)
    suite_of(benchmark, encoding)  # Its metrics may refuse what the protocol alone does not.
    return encoding


def for_rescoring(source: Run, target: Benchmark, keys: Mapping[str, Any]) -> str:
    """The encoding of a rescoring: `keys`, laid over those of its source."""
    before = json.loads(source.encoding)
    encoding = checked(target, overridden(before, keys))
    after = json.loads(encoding)
    changed = {key for key in before | after if before.get(key, ...) != after.get(key, ...)}
    if source.regridded and changed and (too_late := sorted(changed & _regridding_keys(source))):
        raise InvalidInput(
            f"The scenes of run {source.id} were placed or resampled as they were cut, and only "
            f"the tiles were kept, so {listed(f'`{key}`' for key in too_late)} cannot change. "
            "Submit the scenes again with that encoding."
        )
    return encoding


def _regridding_keys(run: Run) -> set[str]:
    """The keys that may play a part in placing or resampling a scene. The rest apply to tiles."""
    protocol = suite_of(run.benchmark).protocol
    # There, what the values are decides whether they are blended, and whether scaled before that.
    if protocol.kind == "mask" or protocol.depth_scale:
        return Encoding.model_fields.keys() - {"accept"}
    return {"place", "place_size", "nodata"}
