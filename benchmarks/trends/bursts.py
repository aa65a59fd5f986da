"""Labelled bursts in mentions of tickers (Numenta Anomaly Benchmark), replayed as posts."""

import json
from datetime import UTC, datetime
from pathlib import Path

import numpy as np
import polars as pl

from benchmarks.trends.scorers import SCORERS, Scorers, hashes
from upswell.core.events.parsing import Messages, parse_messages
from upswell.core.windows import DAY, MINUTE, floor

STEP = 5 * MINUTE
STEADY_TAGS, STEADY_POSTS = 8, 22
SKIPPED = 7 * DAY


def table(corpus: Path) -> list[list[str]]:
    labels = json.loads((corpus / "bursts/windows.json").read_text())
    windows = {name: [(_time(start), _time(end)) for start, end in spans] for name, spans in labels.items()}
    series = {name: _series(corpus / f"bursts/{name}.csv") for name in windows}
    scorers = Scorers(_posts(series))
    moments = np.arange(floor(scorers.replay.first, STEP), scorers.replay.last, STEP) + STEP
    rows = {scorer: [scorer] for scorer in SCORERS}
    for window in ("5m", "1h"):
        for scorer, lists in scorers.lists(window, moments.tolist(), k=100).items():
            caught, alarms = [], []
            for (name, steps), tag in zip(series.items(), hashes(list(series)), strict=True):
                scores = np.array([listed.get(tag, -np.inf) for listed in lists])
                hits, misses = _peaks(moments, scores, windows[name], steps["time"][0] + SKIPPED)
                caught, alarms = caught + hits, alarms + misses
            rows[scorer].append(_best_f1(np.array(caught), np.array(alarms)))
    return [["Scorer", "F1, 5m window", "F1, 1h window"], *rows.values()]


def _time(text: str) -> int:
    return int(datetime.fromisoformat(text).replace(tzinfo=UTC).timestamp() * 1000)


def _series(file: Path) -> pl.DataFrame:
    return pl.read_csv(file, try_parse_dates=True).select("value", time=pl.col("timestamp").dt.epoch("ms"))


def _posts(series: dict[str, pl.DataFrame]) -> list[Messages]:
    """One post, by an author of its own, for each mention."""
    times = pl.concat(steps["time"] for steps in series.values()).unique().sort()
    random = np.random.default_rng(0)
    steady = {
        f"steady{number}": pl.DataFrame({"value": random.poisson(STEADY_POSTS, len(times)), "time": times})
        for number in range(STEADY_TAGS)
    }
    batches = []
    for name, steps in (series | steady).items():
        posts = pl.DataFrame({"timestamp": np.repeat(steps["time"].to_numpy(), steps["value"].to_numpy())})
        own = pl.format(f"{name}-{{}}", pl.int_range(pl.len()))
        events = posts.with_columns(postId=own, userId=own, hashtags=pl.lit([name]))
        lines = events.to_struct("value").struct.json_encode().cast(pl.Binary)
        batches.append(parse_messages(lines, posts["timestamp"]))
    return batches


def _peaks(
    moments: np.ndarray, scores: np.ndarray, windows: list[tuple[int, int]], scored_from: int
) -> tuple[list[float], list[float]]:
    """The highest score in each labelled window, and on each UTC day outside them all."""
    outside, caught = moments >= scored_from, []
    for start, end in windows:
        inside = (moments >= start) & (moments <= end)
        outside &= ~inside
        if start >= scored_from:
            caught.append(scores[inside].max())
    days = moments // DAY
    return caught, [scores[outside & (days == day)].max() for day in np.unique(days[outside])]


def _best_f1(caught: np.ndarray, alarms: np.ndarray) -> str:
    outcomes = [
        (int((caught >= at).sum()), int((alarms >= at).sum()), at) for at in caught[np.isfinite(caught)]
    ]
    f1, hits, false, at = max(
        (2 * hits / (hits + false + len(caught)), hits, false, at) for hits, false, at in outcomes
    )
    return f"{f1:.2f} ({hits} of {len(caught)} caught, {false} false, at {at:,.1f})"
