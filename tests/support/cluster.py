"""A Ray cluster on this machine, which listens on loopback and reaches nothing else."""

import os
import tempfile
from contextlib import contextmanager

import pyarrow as pa
import pytest

from colonnade.service.tables.cluster import LOCAL_DEFAULTS

_QUIET = LOCAL_DEFAULTS | {
    "RAY_DATA_USAGE_DISABLED": "1",  # It would ask a Prometheus on port 9090.
    "RAY_worker_niceness": "0",  # Otherwise other tests would starve its tasks.
    "RAY_DATA_DISABLE_PROGRESS_BARS": "1",
}


def isolate(patch, home):
    """Call it before Ray is imported. Every process of the cluster inherits the variables."""
    # With usage reports off, Ray still asks three clouds' metadata servers where it runs, unless
    # this file exists.
    (home / "ray_bootstrap_config.yaml").write_text("max_workers: 0\n")
    for name in [name for name in os.environ if name.startswith("RAY_")]:
        patch.delenv(name)
    for name, value in (_QUIET | {"HOME": str(home)}).items():
        patch.setenv(name, value)
    import ray
    from ray._common.usage import usage_lib

    assert not usage_lib.usage_stats_enabled() and not usage_lib._usage_stats_report_url()
    assert not ray._private.ray_constants.ENABLE_RAY_CLUSTER, "Ray was imported too early"


@contextmanager
def two_nodes(home, store_bytes=100 << 20, **system_config):
    """Each has one core. This process is connected to the first, which is the head."""
    with pytest.MonkeyPatch.context() as patch, tempfile.TemporaryDirectory() as folder:
        isolate(patch, home)
        patch.setenv("RAY_TMPDIR", folder)  # Short enough for the path of a socket.
        import ray
        from ray.cluster_utils import Cluster

        cluster = Cluster()
        node = {"node_ip_address": "127.0.0.1", "object_store_memory": store_bytes}
        node["include_log_monitor"] = False
        system_config["kill_idle_workers_interval_ms"] = 0  # Each takes seconds to start again.
        node["resources"] = {"TPU": 0}  # Where it finds one, Ray asks a metadata server about it.
        try:
            cluster.add_node(
                include_dashboard=False, no_monitor=True, _system_config=system_config, **node
            )
            cluster.add_node(**node)
            ray.init(cluster.address, log_to_driver=False, logging_level="ERROR")
            yield cluster
        finally:
            ray.shutdown()
            cluster.shutdown()


def as_dataset(table, block_bytes, blocks=3):
    import ray

    step = -(-len(table) // blocks)
    dataset = ray.data.from_arrow([table[n : n + step] for n in range(0, len(table), step)])
    dataset.context.target_max_block_size = block_bytes
    return dataset


def as_table(dataset):
    import ray

    return pa.concat_tables(block for block in ray.get(dataset.to_arrow_refs()) if len(block))


def assert_same_rows(parts, expected):
    """All have the column `row`. Arrow compares floats by value, so they go as their bits."""
    actual = pa.concat_tables(part.cast(expected.schema) for part in parts).sort_by("row")
    for name in expected.column_names:
        ours, theirs = actual[name].combine_chunks(), expected[name].combine_chunks()
        if ours.type == pa.float64():
            ours, theirs = ours.view(pa.int64()), theirs.view(pa.int64())
        elif pa.types.is_dictionary(ours.type):
            ours, theirs = ours.dictionary_decode(), theirs.dictionary_decode()
        assert ours.equals(theirs), name
