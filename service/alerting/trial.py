"""Finds the streams that rules select, before those rules are trusted.

Regular expressions are tried in a process with a time limit: one that backtracks holds the GIL,
so in a thread it would stop the whole server.
"""

import json
import signal
import subprocess
import sys
from collections.abc import Iterable, Sequence

from colonnade.service.alerting.rules import Rule, Rules, RulesError
from colonnade.service.types.scopes import ScopeIndex, by_python

# The processor time that each regular expression may take.
_SECONDS, _SECONDS_A_VALUE = 1.0, 1e-4


def selections(rules: Rules, streams: Sequence[str]) -> list[int]:
    """For each stream, the mask of the rules that select it."""
    if not (streams and any("~" in (rule.match or "") for rule in rules.rules)):
        return rules.index.masks(streams)
    given = [
        rule.model_dump(include={"match", "stream"}, exclude_none=True) for rule in rules.rules
    ]
    command, request = [sys.executable, "-P", "-m", __name__], json.dumps([given, streams])
    done = subprocess.run(command, input=request.encode(), stdout=subprocess.PIPE, check=False)
    if done.returncode == -signal.SIGVTALRM:
        pattern = json.loads(done.stdout.splitlines()[-1])
        slow = next(
            str(rule.match)
            for rule in rules.rules
            if any(one.pattern.pattern == pattern for one in rule.selector.matchers)
        )
        raise RulesError(
            f"the regular expression in {slow[:80]!r} is too slow on this server's streams; "
            "avoid a repeat inside a repeat, as in (a+)+"
        )
    done.check_returncode()
    return [int(mask, 16) for mask in json.loads(done.stdout.splitlines()[-1])]


def _timed(pattern: str, values: list[str]) -> Iterable[object]:
    print(json.dumps(pattern), flush=True)
    signal.setitimer(signal.ITIMER_VIRTUAL, _SECONDS + _SECONDS_A_VALUE * len(values))
    found = list(map(bool, by_python(pattern, values)))
    signal.setitimer(signal.ITIMER_VIRTUAL, 0)
    return found


if __name__ == "__main__":
    given, streams = json.load(sys.stdin.buffer)
    index = ScopeIndex([Rule(**each).scope for each in given], _timed)
    print(json.dumps([*map(hex, index.masks(streams))]))
