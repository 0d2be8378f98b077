"""The whole site for 500 entries, with its downloads and PDFs, from a fresh process."""

import json
import os
import shutil
import subprocess
import sys
from collections import defaultdict
from itertools import cycle
from pathlib import Path

import pytest

from kinbench.files import digest_of
from kinbench.leaderboard.entry import ENTRY, Entry, entry_folders

ENTRIES = 500
COMMITTED = Path(__file__).parents[1] / "leaderboard"


def copy_as(entry, name, folder):
    shutil.copytree(entry.folder, folder)
    fields = json.loads((folder / ENTRY).read_text(encoding="utf-8")) | {"name": name}
    del fields["checksum"]
    (folder / ENTRY).write_text(json.dumps(fields | {"checksum": digest_of(fields)}))


@pytest.mark.parametrize("shape", ["as_committed", "one_ranking"])
def test_site_of_500_entries(benchmark, record, tmp_path, shape):
    """The committed entries under more names. One ranking of 500 rows has the most tests to do."""
    entries = [Entry.read(folder) for folder in entry_folders(COMMITTED)]
    if shape == "one_ranking":
        rankings = defaultdict(list)
        for entry in entries:
            rankings[entry.spec.conditions].append(entry)
        entries = max(rankings.values(), key=len)
    for number, entry in zip(range(ENTRIES), cycle(entries)):
        copy = number if shape == "one_ranking" else number // len(entries)
        copy_as(entry, f"{entry.name}-{copy}", tmp_path / "board" / str(number))

    site = tmp_path / "site"
    command = [
        "-m",
        "kinbench",
        "leaderboard",
        tmp_path / "board",
        "--format=html",
        f"--out={site}",
    ]
    before = os.times()
    benchmark.pedantic(subprocess.check_output, [[sys.executable, *command]], rounds=3)
    used = os.times()
    record("seconds", benchmark.stats["min"])
    record("seconds of CPU, on average", (sum(used[2:4]) - sum(before[2:4])) / 3)
    record("pages", len(list(site.rglob("*.html"))))
    record("PDFs", len(list(site.rglob("*.pdf"))))
