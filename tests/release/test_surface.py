"""A program written against a release keeps working in every later one.

If this fails, the change breaks users' programs. Mend the code, or if users gain by the break, give
the upgrade step in CHANGELOG.md with the name in backticks. Leave the surfaces as they are.
"""

import json
import re
import subprocess
import sys
from pathlib import Path

import pytest

HERE = Path(__file__).parent
WORD = re.compile(r"[\w/{}-]+")


def breaks(old, new):
    """Each break, with the word by which a user knows what broke."""
    found = {f"gone: {name}": last_word(name) for name in set(old["names"]) - set(new["names"])}
    for call, required in old["required"].items():
        added = set(new["required"].get(call, ())) - set(required)
        found |= {f"newly required: {name} of {call}": last_word(name) for name in added}
    for call, parameters in old["signatures"].items():
        today = new["signatures"].get(call, [])
        for place, parameter in enumerate(parameters):
            name, kind = parameter.split()
            if kind == "KEYWORD_ONLY":
                binds = parameter in today or f"{name} POSITIONAL_OR_KEYWORD" in today
            elif kind.startswith("VAR_"):
                binds = any(each.endswith(f" {kind}") for each in today)
            else:
                binds = today[place : place + 1] == [parameter]
            if not binds:
                word = name if call in new["signatures"] else last_word(call)
                found[f"no longer binds: {name} of {call}"] = word
    return found


def last_word(name):
    return WORD.findall(re.sub(r" (VALUE|counter|gauge|histogram)$", "", name))[-1]


def unannounced(found, changelog, release):
    """The breaks that no section above the release's own names in backticks."""
    sections = changelog.split("\n## ")
    (own,) = (place for place, section in enumerate(sections) if f"`{release}`" in section)
    named = WORD.findall(" ".join(re.findall(r"`([^`]+)`", "".join(sections[:own]))))
    return sorted(message for message, word in found.items() if word not in named)


def test_every_released_surface_is_still_there(tmp_path):
    command = [sys.executable, HERE / "record.py"]
    today = json.loads(subprocess.check_output(command, cwd=tmp_path))
    changelog = (HERE.parents[1] / "CHANGELOG.md").read_text()
    released = sorted((HERE / "surfaces").glob("*.json"))
    assert released
    for path in released:
        found = unannounced(breaks(json.loads(path.read_text()), today), changelog, path.stem)
        assert not found, "\n".join([f"since release {path.stem}:", *found])


@pytest.mark.parametrize(
    ("later", "earlier", "passes"),
    [
        ("Drop `--old-flag`.", "", True),
        ("Drop --old-flag.", "", False),
        ("Drop `--old-flags`.", "", False),
        ("", "Drop `--old-flag`.", False),
    ],
)
def test_a_removal_passes_only_if_the_changelog_names_it(later, earlier, passes):
    empty = {"names": [], "signatures": {}, "required": {}}
    found = breaks(empty | {"names": ["command colonnade score --old-flag VALUE"]}, empty)
    changelog = f"# Changelog\n## 2\n{later}\n## 1\nCommit `abc`. {earlier}"
    assert (not unannounced(found, changelog, "abc")) == passes


A, B, C = (f"{name} POSITIONAL_OR_KEYWORD" for name in "abc")


@pytest.mark.parametrize(
    ("names", "parameters", "required", "count"),
    [
        (["f", "g"], [A, B, C], [], 0),
        (["g"], [A, B], ["a"], 1),
        (["f"], [B, A], ["a"], 2),
        (["f"], [A, "b KEYWORD_ONLY"], ["a"], 1),
        (["f"], [A, B, C], ["a", "c"], 1),
    ],
)
def test_only_additions_pass(names, parameters, required, count):
    old = {"names": ["f"], "signatures": {"f": [A, B]}, "required": {"f": ["a"]}}
    new = {"names": names, "signatures": {"f": parameters}, "required": {"f": required}}
    assert len(breaks(old, new)) == count
