"""A long table of any size, scored on Ray Data. Ray does the shuffle, placement and retries."""

import os
from collections.abc import Iterator, Mapping
from typing import Any

import numpy as np
import pyarrow as pa

from colonnade.kernels.threads import at_most_cores
from colonnade.service.detect.detector import read_settings
from colonnade.service.tables.cluster import import_ray
from colonnade.service.tables.columns import Names, Roles
from colonnade.service.tables.lanes import Lanes, Survey
from colonnade.service.tables.state import State
from colonnade.service.tables.task import BLOCK_BYTES, Job, piece_rows, read_block, score_lane

_PIECE = "__colonnade_piece"
_FETCH_SECONDS = 10


def score_dataset(
    dataset: Any,
    stream: Names = "sensor",
    time: str = "timestamp",
    value: Names = None,
    *,
    state: str | os.PathLike[str] | None = None,
    device: str = "auto",
    shape: Mapping[str, Any] | None = None,
    **settings: Any,
) -> Any:
    """As `score_table`, for a `ray.data.Dataset`. Gives a materialized one, in no set order.

    `state` is a folder or a URI that every node can reach. Streams go on from where the last run
    left them there, and this run is saved whole or not at all.
    """
    ray = import_ray()
    if not isinstance(dataset, ray.data.Dataset):
        raise ValueError(
            f"this takes a ray.data.Dataset; a {type(dataset).__name__} is for score_table"
        )
    if time is None:
        raise ValueError("time must name a column, since a dataset's rows have no order")
    if device not in ("auto", "cpu", "cuda"):
        raise ValueError(f"device must be auto, cpu or cuda, not {device!r}")
    saved = None if state is None else State(state)
    parsed, model = saved.settings(shape, settings) if saved else read_settings(shape, settings)
    roles = Roles.of(stream, time, value, parsed)
    if schema := dataset.schema(fetch_if_missing=False):
        roles.check(schema.names)

    dataset = dataset.materialize()  # It is read twice, and must be the same both times.
    if not (rows := dataset.count()):
        return dataset
    kind, tasks, cores = _resources(device)
    job = Job(roles, parsed, model, "cpu" if kind == "cpu" else device, saved)
    block_bytes = dataset.context.target_max_block_size or BLOCK_BYTES
    most_rows = piece_rows(block_bytes, dataset.size_bytes() / rows, kind)
    survey = _survey(dataset, roles, rows, most_rows)
    if saved:
        saved.begin(roles, survey.digest)
    lanes = Lanes.plan(survey, rows, most_rows, tasks, job.most_streams(kind))
    blocks = _shuffle(dataset, roles, lanes)

    def score(batch: pa.Table) -> Iterator[pa.Table]:
        with at_most_cores(cores):
            for lane in batch["id"].to_pylist():
                pieces = range(*lanes.first_pieces[lane : lane + 2])
                yield from score_lane(job, (_fetch(blocks[p], p) for p in pieces if p in blocks))

    count = len(lanes.cuts)
    each_lane = ray.data.from_arrow([pa.table({"id": [lane]}) for lane in range(count)])
    # A task gathers so much of its results before it hands them over.
    each_lane.context.target_max_block_size = block_bytes
    scored = each_lane.map_batches(
        score, batch_size=None, batch_format="pyarrow", num_cpus=1, num_gpus=int(kind == "cuda")
    ).materialize()
    if saved:
        saved.commit(np.flatnonzero(survey.has_bucket).tolist(), parsed, model)
    return scored


def _resources(device: str) -> tuple[str, int, int]:
    """The device that tasks ask for, how many can run at once, and the cores for each."""
    nodes = [node["Resources"] for node in import_ray().nodes() if node["Alive"]]
    with_gpus = [node for node in nodes if node.get("GPU", 0) >= 1]
    if device == "cuda" or (device == "auto" and with_gpus):
        cores = min((node.get("CPU", 1) // node["GPU"] for node in with_gpus), default=1)
        return "cuda", max(int(sum(node["GPU"] for node in with_gpus)), 1), max(int(cores), 1)
    return "cpu", max(int(sum(node.get("CPU", 0) for node in nodes)), 1), 1


def _survey(dataset: Any, roles: Roles, rows: int, most_rows: int) -> Survey:
    ray = import_ray()

    def survey(block: pa.Table) -> Survey | ValueError | None:
        try:
            with at_most_cores(1):
                return Survey.of(read_block(block, roles), rows, most_rows) if len(block) else None
        except ValueError as error:  # A fault in the data, which needs no trace of Ray's around it.
            return error

    parts = ray.get(list(map(ray.remote(survey).remote, dataset.to_arrow_refs())))
    if faults := [part for part in parts if isinstance(part, ValueError)]:
        raise faults[0]
    return Survey.joined([part for part in parts if part])


def _shuffle(dataset: Any, roles: Roles, lanes: Lanes) -> dict[int, list[Any]]:
    """The blocks that hold each piece's rows."""
    ray = import_ray()

    def mark(block: pa.Table) -> pa.Table:
        with at_most_cores(1):
            return block.append_column(_PIECE, pa.array(lanes.pieces(read_block(block, roles))))

    def pieces_in(block: pa.Table) -> list[int]:
        return list(block[_PIECE].unique().to_pylist()) if len(block) else []

    marked = dataset.map_batches(mark, batch_size=None, batch_format="pyarrow")
    # The default shuffle's tasks hold their cores while they wait for parts, so after the loss of
    # a node they can leave no core on which to rebuild those parts.
    marked.context.shuffle_strategy = ray.data.context.ShuffleStrategy.SORT_SHUFFLE_PULL_BASED
    boundaries = list(range(1, max(lanes.first_pieces[-1], 2)))
    blocks = marked.sort(_PIECE, boundaries=boundaries).materialize().to_arrow_refs()
    found: dict[int, list[Any]] = {}
    contents = ray.get(list(map(ray.remote(pieces_in).remote, blocks)))
    for block, pieces in zip(blocks, contents, strict=True):
        for piece in pieces:
            found.setdefault(piece, []).append(block)
    return found


def _fetch(blocks: list[Any], piece: int) -> pa.Table:
    parts = []
    for block in _await(blocks):
        first, stop = np.searchsorted(block[_PIECE], [piece, piece + 1])
        parts.append(block[first:stop].drop_columns(_PIECE))
    return pa.concat_tables(parts, promote_options="permissive")


def _await(blocks: list[Any]) -> Any:
    """Blocks that were lost with a node are rebuilt by tasks, which may need this task's core.

    Ray lends the core out while we wait for another task, but not while we wait for a block.
    """
    ray = import_ray()
    while True:
        try:
            return ray.get(blocks, timeout=_FETCH_SECONDS)
        except ray.exceptions.GetTimeoutError:
            ray.get(ray.remote(num_cpus=0)(lambda *rebuilt: None).remote(*blocks))
