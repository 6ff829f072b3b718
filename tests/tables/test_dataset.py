"""On a Ray cluster of two nodes, `score_dataset` equals `score_table` bit for bit."""

import ipaddress
import os

import numpy as np
import psutil
import pyarrow as pa
import pyarrow.compute as pc
import pytest

from colonnade import score_dataset, score_table
from support.cluster import as_dataset, assert_same_rows, two_nodes
from support.frames import long_table

TABLE = long_table([6000, 300, 141, 1] + [140] * 20)
TABLE = TABLE.append_column("row", pa.array(np.arange(len(TABLE))))
BLOCK_BYTES = 150_000  # About 1,700 rows with their results, so the first stream takes several.


@pytest.fixture(scope="module")
def cluster(tmp_path_factory):
    with two_nodes(tmp_path_factory.mktemp("home")) as cluster:
        yield cluster


def test_two_runs_joined_by_state_equal_one_table(cluster, tmp_path):
    is_early = pc.less(TABLE["timestamp"], pa.scalar(1_770_030_000 * 10**6, pa.timestamp("us")))
    first, second = (
        as_dataset(TABLE.filter(m), BLOCK_BYTES) for m in (is_early, pc.invert(is_early))
    )
    scored = score_dataset(first, state=tmp_path, seed=3).union(
        score_dataset(second, state=tmp_path)
    )
    assert_same_rows(scored, score_table(TABLE, device="cpu", seed=3))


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
