"""What `top`, `ingest` and `sample` share: options for files, progress, and the count of bad rows."""

import codecs
import ctypes
import re
import signal
import sys
from collections.abc import Callable, Generator, Iterator
from contextlib import contextmanager, suppress
from typing import TYPE_CHECKING, Any
from zoneinfo import ZoneInfo

import click

from upswell.core.errors import UpswellError
from upswell.core.windows import DAY
from upswell.core.wording import counted

if TYPE_CHECKING:
    from upswell.formats.reader import Batch, Reader

# Controls, and the marks that reorder a line, would let a file's text act on the terminal.
UNPRINTABLE = re.compile("[\x00-\x1f\x7f-\x9f\u061c\u200e\u200f\u2028-\u202e\u2066-\u2069\ud800-\udfff]")
LATEST = 200 * 365 * DAY
BAR_BYTES = 20 << 20
M_TRIM_THRESHOLD, M_MMAP_THRESHOLD = -1, -3


def printable(text: str) -> str:
    return UNPRINTABLE.sub(lambda match: ascii(match[0])[1:-1], text)


def file_options(command: Callable) -> Callable:
    return click.argument("files", nargs=-1, required=True, metavar="FILE...")(format_options(command))


def format_options(command: Callable) -> Callable:
    options = [
        click.option(
            "--column",
            "columns",
            multiple=True,
            metavar="FIELD=NAME",
            callback=_columns,
            help="The column or path of a field, such as text=Body. With no NAME, the field has none.",
        ),
        click.option(
            "--timezone",
            default="UTC",
            metavar="ZONE",
            callback=_zone,
            help="The zone of times that name none, such as Europe/Paris. Default: UTC.",
        ),
        click.option(
            "--date-format",
            default="",
            metavar="FORMAT",
            callback=_date_format,
            help="day-first, month-first, or a pattern such as '%d/%m/%Y %H:%M'.",
        ),
        click.option(
            "--encoding",
            default="utf-8",
            metavar="NAME",
            callback=_encoding,
            help="The files' encoding, such as cp1252. Default: UTF-8.",
        ),
        click.option(
            "--tag-separator",
            default="",
            metavar="TEXT",
            help="What alone stands between the tags of a cell, such as / or ' '.",
        ),
        click.option(
            "--default-time",
            default="",
            metavar="TIME",
            help="The time of posts that have none, such as 2024-12-15, or now.",
        ),
        click.option("--no-reposts", is_flag=True, help="Leave out retweets, boosts and other reposts."),
        click.option(
            "--source-fields",
            is_flag=True,
            help="Read JSON by the settings source_fields and source_rules, as the source topic is read.",
        ),
        click.option("--verbose", "-v", is_flag=True, help="List every bad row, not just the first 20."),
    ]
    for option in reversed(options):
        command = option(command)
    return command


@contextmanager
def reading(
    verb: str, files: tuple[str, ...], verbose: bool, no_reposts: bool, source_fields: bool, **options: Any
) -> Iterator[tuple["Reader", Iterator["Batch"]]]:
    """Gives the reader and its batches. Shows progress on a terminal, and at the end what was refused."""
    from upswell.formats.reader import Reader
    from upswell.formats.rows import ReadOptions

    def warn(text: str) -> None:
        print(printable(text), file=sys.stderr)

    # Polars makes a read resume after Ctrl-C, which would leave the command waiting on a quiet pipe.
    signal.siginterrupt(signal.SIGINT, True)
    _keep_freed_memory()
    if options["default_time"] not in ("", "now"):
        options["default_time"] = str(moment(options["default_time"], options["timezone"], "--default-time"))
    if source_fields:
        from upswell.settings import load_settings

        settings = load_settings(local=False)
        options["mapping"] = settings.source_fields, settings.source_rules
    reader = Reader(files, ReadOptions(**options, reposts=not no_reposts), warn, verbose)
    shown = sys.stderr.isatty() and (reader.size is None or reader.size > BAR_BYTES or verb == "Sending")
    batches = _with_bar(verb, reader) if shown else (batch for batch in reader)
    try:
        yield reader, batches
    except UpswellError as error:
        raise type(error)(printable(str(error))) from None
    finally:
        batches.close()
        if refused := reader.refused.total():
            reasons = "; ".join(f"{count:,} × {reason}" for reason, count in reader.refused.most_common(5))
            warn(f"Left out {counted(refused, 'bad row')}: {reasons}.")


def moment(text: str, zone: str, option: str) -> int:
    """An option's time, in Unix milliseconds."""
    import numpy as np
    import polars as pl

    from upswell.formats.cells.dates import Dates
    from upswell.formats.rows import ReadOptions

    time = None
    with suppress(UpswellError):
        time = Dates(option, ReadOptions(timezone=zone)).times(pl.Series([text]), np.ones(1), "")[0]
    if time is None or not 0 <= time < LATEST:
        raise click.BadParameter(f"{text!r} is not a time such as 2024-12-15T14:30Z.", param_hint=option)
    return time


def _keep_freed_memory() -> None:
    """glibc would hand each block's memory back, and fresh pages cost a tenth of the run."""
    if mallopt := getattr(ctypes.CDLL(None), "mallopt", None):
        mallopt(M_MMAP_THRESHOLD, 32 << 20)
        mallopt(M_TRIM_THRESHOLD, 256 << 20)


def _with_bar(verb: str, reader: "Reader") -> Generator["Batch", None, None]:
    from rich.console import Console
    from rich.progress import BarColumn, Progress, TaskProgressColumn, TimeElapsedColumn, TimeRemainingColumn

    clock = TimeElapsedColumn() if reader.size is None else TimeRemainingColumn()
    columns = (verb, BarColumn(), TaskProgressColumn(), "{task.fields[posts]:,} posts", clock)
    with Progress(*columns, console=Console(stderr=True), transient=True, redirect_stdout=False) as bar:
        task = bar.add_task(verb, total=reader.size, posts=0)
        for batch in reader:
            yield batch
            bar.update(task, completed=reader.position, posts=reader.valid)


def _columns(_context: click.Context, _option: click.Parameter, pairs: tuple[str, ...]) -> dict[str, str]:
    from upswell.formats.tables.columns import field_named

    chosen = {}
    for pair in pairs:
        word, equals, name = pair.partition("=")
        if not equals or not (field := field_named(word)):
            raise click.BadParameter(f"{pair!r} is not FIELD=NAME for a field of events, such as text=Body.")
        chosen[field] = name
    return chosen


def _zone(_context: click.Context, _option: click.Parameter, zone: str) -> str:
    try:
        return ZoneInfo(zone).key
    except (KeyError, ValueError, OSError):
        raise click.BadParameter(f"{zone!r} is not a time zone such as Europe/Paris.") from None


def _date_format(_context: click.Context, _option: click.Parameter, pattern: str) -> str:
    if pattern not in ("", "day-first", "month-first") and "%" not in pattern:
        raise click.BadParameter(f"{pattern!r} is not day-first, month-first or a pattern such as %d/%m/%Y.")
    return pattern


def _encoding(_context: click.Context, _option: click.Parameter, name: str) -> str:
    try:
        "text".encode(name)
    except LookupError:
        raise click.BadParameter(f"{name!r} is not an encoding such as cp1252 or utf-16.") from None
    return codecs.lookup(name).name
