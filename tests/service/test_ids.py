import os
import random
import subprocess
import sys

import numpy as np
import orjson
import pyarrow as pa
import pytest

from colonnade.service.live import ids as module
from colonnade.service.live.ids import UNKNOWN, Ids, IdTable
from colonnade.service.live.submission import Submission
from colonnade.service.store.receipts import Receipt
from colonnade.service.types.points import Fields


def parts(name):
    ids = Ids.of([name])
    return ids.data, ids.offsets


def test_the_table_agrees_with_a_dictionary():
    rng, table, known = random.Random(0), IdTable(), {}
    names = [f"{'é/' * rng.randrange(9)}{number}" for number in range(400)]
    everything = Ids.of(names)  # Kept, so that what it remembers must not go stale.
    for _ in range(200):
        new = [name for name in rng.sample(names, 30) if name not in known]
        known |= zip(new, table.add(Ids.of(new)).tolist(), strict=True)
        gone = rng.sample(sorted(known), rng.choice([0, 0, min(40, len(known))]))
        table.remove(np.array([known.pop(name) for name in gone], np.int64))
        assert table.find(everything).tolist() == [known.get(name, UNKNOWN) for name in names]
        assert table.ids(np.array([*known.values()], np.int64)).tolist() == list(known)
        column = rng.choices([*known, names[0]], k=50) + sorted(known, key=known.get)
        ids, index = table.distinct(Ids.of(column), len(names))
        assert (list(ids), [ids[n] for n in index]) == (list(dict.fromkeys(column)), column)
        assert table.find(ids).tolist() == [known.get(name, UNKNOWN) for name in ids]
        assert len(table) == len(known) == len(table.handles())
    assert table.capacity <= len(names) + 1
    assert all(table.name(table.get(name)) == name for name in known)


def test_ids_with_one_hash_stay_apart(monkeypatch):
    for size in range(12):
        for rest in (0, 9):
            other, own = ("a" * size + end + "a" * rest for end in "xy")
            table, code = IdTable(), module._hash_all(*parts(own), module._KEY)
            monkeypatch.setattr(Ids, "hashes", lambda ids, code=code: code.repeat(len(ids)))
            table.add(Ids.of([other, "not the next"]))
            assert table.find(Ids.of([own, ""])).tolist() == [UNKNOWN, UNKNOWN]
            assert table.add(Ids.of([own])).tolist() == [table.get(own)] == [3]


def test_distinct_keeps_the_order_of_appearance():
    column = Ids.from_arrow(pa.array(["skipped", "b", "b", "a", "", "b", "a"])[1:])
    ids, index = column.distinct(3)
    assert (ids.arrow().to_pylist(), index.tolist()) == (["b", "a", ""], [0, 0, 1, 2, 0, 1])
    with pytest.raises(OverflowError):
        column.distinct(2)
    (table := IdTable()).add(Ids.of("abc"))
    with pytest.raises(OverflowError):
        table.distinct(Ids.of("cab"), 2)


@pytest.mark.parametrize("count", [1, 300])
@pytest.mark.parametrize("names", [(), ("a\n", "b")])
def test_a_request_keeps_the_fingerprint_that_it_was_stored_with(count, names):
    ids = [f'é{number}"\\' for number in range(count)]
    columns = [np.arange(count, dtype=np.int32), np.arange(count), np.ones(count)]
    fields = Fields.from_matrix(names, np.ones((count, 2))) if names else None
    entries = [fields.offsets, fields.keys, fields.kinds, fields.values] if names else []
    stored = Receipt.of("k", b"points", orjson.dumps([*ids, *names]), *columns, *entries)
    assert Submission(Ids.of(ids), *columns, fields).receipt("k") == stored


@pytest.mark.skipif(sys.hash_info.algorithm != "siphash13", reason="Python has another hash")
def test_the_hash_is_pythons_own_siphash():
    ids = Ids.of("abcdefghijklmnopqrstuvwxyz"[:size] for size in range(1, 26))
    program = f"print([hash(text.encode()) for text in {ids.tolist()}])"
    unkeyed = os.environ | {"PYTHONHASHSEED": "0"}
    said = subprocess.check_output([sys.executable, "-c", program], env=unkeyed, text=True)
    ours = module._hash_all(ids.data, ids.offsets, np.frombuffer(bytes(16), np.uint64))
    assert str(ours.tolist()) == said.strip()
