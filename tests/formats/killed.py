"""Leaves copies of a fixture whose conversion was killed, each at another step.

killed.py FIXTURE TARGET ROUNDS
"""

import os
import shutil
import signal
import sqlite3
import sys
from contextlib import closing
from itertools import count
from pathlib import Path

import numpy as np

from colonnade.service.store.folder import Folder
from colonnade.service.store.migration import migrate


def convert(copy, fatal_step):
    """Each SQL statement and each operation on a file is a step. Notes how many there were."""
    steps, connect = count(1), sqlite3.connect

    def step(*_):
        if next(steps) == fatal_step:
            os.kill(os.getpid(), signal.SIGKILL)

    def audited(event, arguments):
        is_change = event in ("os.rename", "os.remove", "os.rmdir", "os.mkdir")
        # Not the compiler's cache. A removed tree's files are named from their folder.
        if is_change and (copy / str(arguments[0])).is_relative_to(copy):
            step()

    def traced(*arguments, **named):
        db = connect(*arguments, **named)
        db.set_trace_callback(step)
        return db

    with closing(Folder(copy / "data")) as folder:
        sqlite3.connect = traced
        sys.addaudithook(audited)
        migrate(folder)
    (copy / "steps").write_text(str(next(steps) - 1))


def run(fatal_step):
    copy = shutil.copytree(fixture, target / str(fatal_step))
    if not (child := os.fork()):
        convert(copy, fatal_step)
        os._exit(0)
    status = os.waitstatus_to_exitcode(os.waitpid(child, 0)[1])
    assert status == (-signal.SIGKILL if fatal_step else 0), status
    return copy


fixture, target, rounds = Path(sys.argv[1]), Path(sys.argv[2]), int(sys.argv[3])
total = int(((whole := run(0)) / "steps").read_text())
shutil.rmtree(whole)
# Closer together at the end, where the new files take the old ones' places.
before_end = range(total) if rounds >= total else np.geomspace(4, total - 1, rounds)
for number in {total - int(steps) for steps in before_end}:
    run(number)
