"""On a Ray cluster of two nodes, `score_dataset` equals `score_table` bit for bit."""

import ipaddress
import os
from contextlib import nullcontext

import numpy as np
import psutil
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq
import pytest
from typer.testing import CliRunner

from colonnade import score_dataset, score_table
from colonnade.service.cli.main import app
from colonnade.service.tables import cluster as ray_cluster
from support.cluster import as_dataset, as_table, assert_same_rows, two_nodes
from support.frames import long_table

TABLE = long_table([3000, 300, 141, 1] + [140] * 20)
TABLE = TABLE.append_column("row", pa.array(np.arange(len(TABLE))))
BLOCK_BYTES = 100_000  # About 1,100 rows with their results, so a lane takes several.


@pytest.fixture(scope="module")
def cluster(tmp_path_factory):
    with two_nodes(tmp_path_factory.mktemp("home")) as cluster:
        yield cluster


def test_two_runs_joined_by_state_equal_one_table(cluster, tmp_path, monkeypatch):
    """The first is from Python, and the second is the command, from Parquet to Parquet."""
    is_early = pc.less(TABLE["timestamp"], pa.scalar(1_770_030_000 * 10**6, pa.timestamp("us")))
    first = score_dataset(
        as_dataset(TABLE.filter(is_early), BLOCK_BYTES), state=tmp_path / "s", seed=3
    )
    (tmp_path / "in").mkdir()
    pq.write_table(TABLE.filter(pc.invert(is_early)), tmp_path / "in/0.parquet")
    monkeypatch.chdir(tmp_path)
    # This process is connected already, and a second driver would need workers of its own.
    monkeypatch.setattr(ray_cluster, "connected", lambda _: nullcontext(ray_cluster.import_ray()))
    flags = "score in --ray auto --state s --output out --stream-column sensor"
    run = CliRunner().invoke(app, flags.split())
    assert run.exit_code == 0, run.stderr
    assert f"in {len(TABLE) - first.count():,} rows" in run.stderr
    parts = [as_table(first), pq.read_table(tmp_path / "out")]
    assert_same_rows(parts, score_table(TABLE, device="cpu", seed=3))


def test_bad_input_is_refused_by_name(cluster):
    dataset = as_dataset(TABLE, BLOCK_BYTES)
    with pytest.raises(ValueError, match=r"^stream: there is no column 'probe'"):
        score_dataset(dataset, stream="probe")
    with pytest.raises(ValueError, match=r"^column 'state' holds text"):
        score_dataset(dataset, value="state")
    with pytest.raises(ValueError, match="is for score_table"):
        score_dataset(TABLE)


def test_the_cluster_keeps_to_loopback(cluster):
    ours = psutil.Process(os.getpid()).children(recursive=True)
    sockets = [
        each for process in ours if process.is_running() for each in process.net_connections()
    ]
    ends = {end.ip.removeprefix("::ffff:") for s in sockets for end in (s.laddr, s.raddr) if end}
    assert ends and all(ipaddress.ip_address(end).is_loopback for end in ends), ends
