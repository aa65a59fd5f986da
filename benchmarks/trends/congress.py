"""Posts by members of the US Congress: who leads the 24h window at the end of each UTC day."""

import gzip
from datetime import UTC, datetime
from pathlib import Path

import polars as pl

from benchmarks.trends.scorers import Scorers, hashes
from upswell.core.events.parsing import parse_messages
from upswell.core.windows import DAY

KNOWN_DAYS = {(6, 19): "juneteenth", (9, 11): "neverforget", (11, 11): "veteransday"}


def table(corpus: Path) -> list[list[str]]:
    lines = gzip.decompress((corpus / "posts/congress-2019-2020.jsonl.gz").read_bytes()).splitlines()
    scorers = Scorers([parse_messages(pl.Series(lines, dtype=pl.Binary), 2**62)])
    ends = range(_end_of(5, 1), _end_of(12, 31) + 1, DAY)
    covid, *known = hashes(["covid19", *KNOWN_DAYS.values()])
    rows = [["Scorer", "Known days led by their tag", f"Days led by #covid19, of {len(ends)} from May 2020"]]
    for scorer, lists in scorers.lists("24h", ends).items():
        leaders = {end: next(iter(listed), None) for end, listed in zip(ends, lists, strict=True)}
        right = sum(leaders[_end_of(*day)] == tag for day, tag in zip(KNOWN_DAYS, known, strict=True))
        rows.append([scorer, f"{right} of {len(known)}", str(list(leaders.values()).count(covid))])
    return rows


def _end_of(month: int, day: int) -> int:
    """The day's last instant: a moment later, Mastodon's counts start again."""
    return int(datetime(2020, month, day, tzinfo=UTC).timestamp() * 1000) + DAY - 1
