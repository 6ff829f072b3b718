"""Runs a server under load, and saves what a power cut would have left at random moments.

    LD_PRELOAD=sync_hook.so python -m support.power_cuts FOLDER SEED CUTS

The data folder is FOLDER/disk/data. Cut n leaves FOLDER/n/data and FOLDER/n/acknowledged.json.
"""

import ctypes
import itertools
import json
import os
import random
import stat
import sys
import threading
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from pathlib import Path

from colonnade.service.store import batches, database, segments
from support.fleet import post
from support.server import serving
from support.streams import signal

STREAMS = "abc"
SIGNALS = {stream: signal(100_000, seed) for seed, stream in enumerate(STREAMS)}
_SECTOR = 512


class Disk:
    """What has been synced under `root`: each file's bytes and each directory's names, by inode."""

    def __init__(self, root):
        self._open, self._synced = {}, {}  # Held open, so that no inode's number is used again.
        self._root = self._meet(root)
        self.sync_all()

    def sync(self, descriptor):
        self._survey(self._root)
        if (inode := os.fstat(descriptor).st_ino) in self._open:
            self._synced[inode] = self._present(inode)

    def sync_all(self):
        self._synced |= {inode: self._present(inode) for inode in self._survey(self._root)}

    def save(self, target, chance=None):
        """Without `chance`, all that was not synced is dropped. With it, some of it is kept."""
        keeps_names = chance is not None and chance.random() < 0.5

        def save(inode, path):
            if self._is_directory(inode):
                path.mkdir()
                names = self._present(inode) if keeps_names else self._synced.get(inode, {})
                for name, own in names.items():
                    save(own, path / name)
            elif chance is None:
                path.write_bytes(self._synced.get(inode, b""))
            else:
                path.write_bytes(_torn(self._synced.get(inode, b""), self._present(inode), chance))

        save(self._root, target)

    def _meet(self, name, directory=None):
        if (inode := os.stat(name, dir_fd=directory).st_ino) not in self._open:
            descriptor = os.open(name, os.O_RDONLY, dir_fd=directory)
            self._open[inode := os.fstat(descriptor).st_ino] = descriptor
        return inode

    def _is_directory(self, inode):
        return stat.S_ISDIR(os.fstat(self._open[inode]).st_mode)

    def _present(self, inode):
        descriptor, names = self._open[inode], {}
        if not self._is_directory(inode):
            return os.pread(descriptor, os.fstat(descriptor).st_size, 0)
        for name in os.listdir(descriptor):
            with suppress(FileNotFoundError):
                names[name] = self._meet(name, descriptor)
        return names

    def _survey(self, inode):
        inside = self._present(inode).values() if self._is_directory(inode) else ()
        return [inode, *itertools.chain.from_iterable(map(self._survey, inside))]


def _torn(old, new, chance):
    share, size = chance.choice([0, 0.5, 0.95, 1]), len(chance.choice([old, new]))
    old, new = old.ljust(size, b"\0"), new + old[len(new) :].ljust(size, b"\0")
    return b"".join(
        (new if chance.random() < share else old)[at : min(at + _SECTOR, size)]
        for at in range(0, size, _SECTOR)
    )


def send(http, acknowledged, chance, stopping):
    while not stopping.is_set():
        stream = chance.choice(STREAMS)
        rows = slice(acknowledged[stream], acknowledged[stream] + chance.choice([1, 1, 5, 60]))
        post(http, stream, *(column[rows] for column in SIGNALS[stream]))
        acknowledged[stream] = rows.stop


def tidy(http, chance):
    core = http.app.state.core

    def erase():
        post(http, "doomed", *signal(5))
        http.portal.call(core.upkeep.compact)
        http.delete("/v1/streams/doomed").raise_for_status()
        http.portal.call(core.eraser.erase)

    chores = [
        lambda: http.portal.call(core.upkeep.save, list(STREAMS[: chance.choice([1, 3])])),
        lambda: http.portal.call(core.upkeep.compact),
        lambda: http.portal.call(core.upkeep.trim),
        erase,
    ]
    for chore in chance.sample(chores * 2, 2 * len(chores)):
        chore()


def run(folder, seed, cuts):
    # So low that cuts fall amid checkpoints, and amid the files of batches and of segments.
    database._CHECKPOINT_FRAMES, batches.FILE_BYTES, segments.SEGMENT_CELLS = 30, 1500, 200
    root, chance, lock = folder / "disk", random.Random(seed), threading.Lock()
    root.mkdir(exist_ok=True)
    earlier = root / "acknowledged.json"
    acknowledged = json.loads(earlier.read_text()) if earlier.exists() else {}
    first = dict.fromkeys(STREAMS, 0) | acknowledged
    acknowledged, disk, made = dict(first), Disk(root), []

    @ctypes.CFUNCTYPE(None, ctypes.c_int, ctypes.c_int)
    def on_sync(descriptor, is_whole_disk):
        """Just before a sync, the most has been acknowledged for what is on disk."""
        with lock:
            # Up to a fifth of the cuts fall in the first start, which may create or convert.
            most, odds = (cuts // 5, 0.1) if acknowledged == first else (cuts, 0.04)
            if len(made) < most and chance.random() < odds:
                made.append(image := folder / str(len(made)))
                told = json.dumps(acknowledged)
                disk.save(image, chance if len(made) % 2 == 0 else None)
                (image / "acknowledged.json").write_text(told)
            disk.sync_all() if is_whole_disk else disk.sync(descriptor)

    hook = ctypes.c_void_p.in_dll(ctypes.CDLL(None), "on_sync")
    hook.value = ctypes.cast(on_sync, ctypes.c_void_p).value
    while len(made) < cuts:
        with serving(root) as http, ThreadPoolExecutor(1) as sender:
            stopping = threading.Event()
            sending = sender.submit(send, http, acknowledged, random.Random(seed), stopping)
            try:
                tidy(http, random.Random(len(made)))
            finally:
                stopping.set()
            sending.result()
    hook.value = None


if __name__ == "__main__":
    sys.unraisablehook = lambda failure: (print(failure, file=sys.stderr), os._exit(1))
    run(Path(sys.argv[1]), int(sys.argv[2]), int(sys.argv[3]))
