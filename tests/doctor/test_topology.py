"""What doctor says of links and shards."""

import subprocess
import sys
from dataclasses import replace

import pytest

from colonnade.service.bench import topology
from colonnade.service.doctor import examine_links
from colonnade.service.workers.cards import Cards

CARDS = Cards("found them", (0, 1, 2, 3), ((0, 1), (1, 2), (1, 3), (2, 3)))


def links(*broken):
    def probe(pairs):
        return [(pair, "nothing came" if pair in broken else None) for pair in pairs]

    return list(examine_links(CARDS, probe))


def test_working_links_give_the_layout():
    apart, passed, layout = links()
    assert (apart.verdict, apart.text) == ("absent", "no peer access between GPUs 0+2, 0+3")
    assert passed.verdict == "ok" and passed.text.endswith("GPUs 0+1, 1+2, 1+3, 2+3")
    assert "2 groups of 2 shards (GPUs 0+1, 2+3)" in layout.text


def test_every_broken_link_is_named_with_the_cure():
    *_, failed = links((0, 1), (2, 3))
    assert failed.verdict == "problem" and "GPUs 0+1, 2+3 (nothing came)" in failed.text
    assert "ACS" in failed.cure


def test_shards_are_tested_on_gpus_that_reach_one_another():
    assert topology._linked(CARDS) == [1, 2, 3]


@pytest.mark.parametrize(
    ("device", "transport"),
    [("cpu", "shared memory"), pytest.param("cuda", "LSA", marks=pytest.mark.gpu)],
)
def test_the_report(device, transport, monkeypatch):
    if device == "cpu":
        monkeypatch.setenv("CUDA_VISIBLE_DEVICES", "")
        monkeypatch.setenv("PATH", "")  # Hides nvidia-smi.
    command = [sys.executable, "-m", "colonnade", "doctor", "--topology"]
    done = subprocess.run(command, capture_output=True, text=True)
    assert done.returncode == 0, done.stdout + done.stderr
    assert f"2 shards       conform over {transport}; equal bit for bit; " in done.stdout


def test_a_shard_that_learns_something_else_is_a_problem(monkeypatch):
    def run(shape, device, batch, link=None):
        result = real_run(shape, device, batch, link)
        if link and link.rank == 1:
            state = result.states[-1]
            result.states[-1] = replace(state, permanences=state.permanences ^ 1)
        return result

    real_run = topology._run
    monkeypatch.setattr(topology, "_run", run)
    monkeypatch.setattr(topology, "_CPU_STEPS", 20)
    monkeypatch.setattr(topology, "find_cards", lambda _: Cards("there is none"))
    *_, last = topology.examine_topology()
    assert last.verdict == "problem"
    assert last.text == "small models in 2 shards and in one learn different permanences"
