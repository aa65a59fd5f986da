"""`upswell top`."""

from collections.abc import Iterator
from dataclasses import replace
from typing import TYPE_CHECKING, Any

import click
from click.core import ParameterSource

from upswell.cli.durations import duration
from upswell.cli.files.reading import LATEST, file_options, moment, printable, reading
from upswell.core.answer import SORTS, WHOLE_INPUT, Answer, Entry, Span, answer
from upswell.core.errors import UpswellError
from upswell.core.windows import DAY, WINDOWS, iso
from upswell.core.wording import counted

if TYPE_CHECKING:
    from upswell.core.events.parsing import Messages


@click.command()
@click.option(
    "-k", default=10, type=click.IntRange(1, 1_000_000), metavar="N", help="Tags to list. Default: 10."
)
@click.option("--region", help="Only this region, with those inside it.")
@click.option("--lang", help="Only this language.")
@click.option("--kind", type=click.Choice(["post", "search"]), default="post", help="Default: post.")
@click.option("--sort", type=click.Choice(SORTS), default="count", help="Default: count.")
@click.option(
    "--window", type=click.Choice([*WINDOWS, WHOLE_INPUT]), default=WHOLE_INPUT, help="Default: all."
)
@click.option(
    "--at", metavar="TIME", help="Rank as of this time, from earlier posts only. Default: the last post."
)
@click.option("--from", "start", metavar="DAY", help="Only posts of this day or time, and later.")
@click.option("--to", "end", metavar="DAY", help="Only posts up to this day or time, which is included.")
@click.option("--every", metavar="STEP", type=duration, help="Give a list at each step, such as 5m.")
@click.option(
    "--min-authors", type=click.IntRange(1), metavar="N", help="For --sort trending. Default: the setting."
)
@click.option("--json", "as_json", is_flag=True, help="Print the API's answer, one to a line.")
@file_options
def top(
    k: int,
    region: str | None,
    lang: str | None,
    kind: str,
    sort: str,
    window: str,
    at: str | None,
    start: str | None,
    end: str | None,
    every: int | None,
    min_authors: int | None,
    as_json: bool,
    **options: Any,
) -> None:
    """Ranks the hashtags in files, with no server.

    Reads events, CSV, TSV, Parquet, workbooks, and the exports of X, Mastodon, Bluesky and other platforms:
    files, folders, globs or - (a pipe), compressed or not. Counts are exact. Bad rows are reported and
    left out.

    \b
    Examples:
      upswell top posts.jsonl.gz
      upswell top tweets.csv --lang en -k 20 --json
      upswell top export.xlsx --from 2024-02-01 --to 2024-02-29
      upswell top archive/ --sort trending --window 1h --at 2024-12-15T14:30Z
    """
    import msgspec

    from upswell.core.events.places import language_key, region_key

    if region and lang:
        raise click.UsageError("Give --region or --lang, not both.")
    scope: dict = {"region": region and region_key(region), "lang": lang and language_key(lang), "kind": kind}
    if at and end:
        raise click.UsageError("Give --at or --to, not both.")
    until = None if at is None else moment(at, options["timezone"], "--at")
    period = _period(start, end, options["timezone"])
    with reading("Reading", **options) as (reader, batches):
        messages = (batch.messages for batch in batches)
        if (sort, window, until, every) == ("count", WHOLE_INPUT, None, None):
            answers = iter([_by_count(messages, k, scope, period)])
        else:
            from upswell.offline.replay import Replay

            replay = Replay(
                _within(messages, period) if period else messages,
                **scope,
                min_authors=min_authors or _min_authors(sort),
            )
            _tell_repeats(replay.repeats)
            answers = replay.answers(WINDOWS.get(window), sort, k, until, every)
    if reader.skipped:
        click.echo(f"Left out {counted(reader.skipped, 'record')} other than public posts.", err=True)
    for number, one in enumerate(answers):
        click.echo(msgspec.json.encode(one) if as_json else "\n" * (number > 0) + _table(one))


def _by_count(messages: Iterator["Messages"], k: int, scope: dict, period: tuple[int, int] | None) -> Answer:
    import polars as pl

    from upswell.core.events.membership import in_scope
    from upswell.offline.top_count import top_count

    counts = in_scope(**scope)
    found = top_count(messages, counts & pl.col("time").is_between(*period) if period else counts, k)
    if found.first is None or found.last is None:
        raise UpswellError("The input holds deletes, but no post.")
    _tell_repeats(found.repeats)
    entries = [
        Entry(rank, spelling, count, (count, count), authors, expected=None, score=float(count))
        for rank, (spelling, count, authors) in enumerate(found.leaders.iter_rows(), 1)
    ]
    first, last = (
        min(max(time, period[0]), period[1]) if period else time for time in (found.first, found.last)
    )
    return answer(entries, Span(None, first, last), sort="count", **scope)


def _tell_repeats(repeats: int) -> None:
    if repeats:
        click.echo(f"Left out {counted(repeats, 'post')} with a repeated or deleted id.", err=True)


def _period(start: str | None, end: str | None, zone: str) -> tuple[int, int] | None:
    """The first and the last millisecond. A day as `end` is included whole."""
    if start is None and end is None:
        return None
    if click.get_current_context().get_parameter_source("timezone") == ParameterSource.DEFAULT:
        from upswell.settings import load_settings

        zone = load_settings(local=False).report_zone
    first = 0 if start is None else moment(_day(start, "--from") or start, zone, "--from")
    last = LATEST
    if end is not None:
        day = _day(end, "--to")
        last = moment(f"{day}T23:59:59.999" if day else end, zone, "--to")
    if first > last:
        raise click.UsageError("--from is after --to.")
    return first, last


def _day(text: str, option: str) -> str | None:
    """As 2024-12-15, if the text names a day and no time."""
    if text.isdigit() and len(text) < 8:  # as Unix time, a year would be a moment of 1970
        raise click.BadParameter(f"{text!r} is not a day such as 2024-12-15.", param_hint=option)
    time = moment(text, "UTC", option)
    is_day = time % DAY == 0 and ":" not in text and not (text.isdigit() and len(text) > 8)
    return iso(time)[:10] if is_day else None


def _within(messages: Iterator["Messages"], period: tuple[int, int]) -> Iterator["Messages"]:
    """Refuses the posts of other times. Deletes and edits act on their posts, whenever they came."""
    import polars as pl

    outside = pl.col("kind").is_in(["post", "search"]) & ~pl.col("time").is_between(*period)
    reason = pl.when(outside).then(pl.lit("outside the period")).otherwise("reason")
    return (replace(some, posts=some.posts.with_columns(reason=reason)) for some in messages)


def _min_authors(sort: str) -> int:
    from upswell.settings import load_settings

    return load_settings(local=False).min_authors if sort == "trending" else 1


def _table(one: Answer) -> str:
    from rich.cells import cell_len

    what = "searches" if one.kind == "search" else "hashtags"
    title = f"{one.lang or one.region}, {one.start} to {one.computed_at}"
    if not one.trending:
        return printable(f"No {what} by {one.sort} in {title}.")
    rows = [
        ["Rank", "Search" if one.kind == "search" else "Hashtag", "Count", "Authors", "Expected", "Score"]
    ]
    for entry in one.trending:
        name = printable(entry.hashtag if one.kind == "search" else f"#{entry.hashtag}")
        expected = "" if entry.expected is None else f"{entry.expected:,.1f}"
        rows.append(
            [str(entry.rank), name, f"{entry.count:,}", f"{entry.authors:,}", expected, f"{entry.score:,.1f}"]
        )
    scored = one.sort not in ("count", "authors")
    shown = [0, 1, 2, 3] + [4] * (scored and any(row[4] for row in rows[1:])) + [5] * scored
    widths = {column: min(max(cell_len(row[column]) for row in rows), 60) for column in shown}

    def padded(row: list[str], column: int) -> str:
        gap = " " * (widths[column] - cell_len(row[column]))
        return row[column] + gap if column == 1 else gap + row[column]

    lines = ("  ".join(padded(row, column) for column in shown) for row in rows)
    return "\n".join([printable(f"Top {what} by {one.sort} in {title}"), *lines])
