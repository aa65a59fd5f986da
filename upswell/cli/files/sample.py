"""`upswell sample`."""

from collections import Counter
from collections.abc import Iterator
from typing import TYPE_CHECKING, Any

import click

from upswell.cli.files.reading import format_options, printable, reading
from upswell.core.errors import UpswellError
from upswell.core.windows import iso
from upswell.core.wording import counted

if TYPE_CHECKING:
    from upswell.formats.reader import Batch

TOPIC_RECORDS = 1_000
SHOWN_REASONS, SHOWN_PATHS = 5, 40
# What follows for a post that lacks the field.
WITHOUT = {
    "postId": "",
    "hashtags": "tags come from the text",
    "text": "",
    "timestamp": "dated on receipt",
    "userId": "each post counts as an author",
    "region": "only in global lists",
    "lang": "in no language's list",
    "userWeight": "",
    "userCreatedAt": "",
    "client": "",
}


@click.command()
@click.argument("files", nargs=-1, metavar="[FILE]...")
@click.option(
    "-n", "shown", default=5, type=click.IntRange(0), metavar="N", help="Events to show. Default: 5."
)
@format_options
def sample(shown: int, **options: Any) -> None:
    """Shows how files, or the source topic, would be read. It sends and stores nothing.

    Takes the start of each FILE, or with none the newest records of source_topic. Shows where each field
    comes from and how many posts lack it, the first events, and why records would be set aside.

    \b
    Examples:
      upswell sample
      upswell sample export.csv --column text=Body
    """
    if not options["files"]:
        return _sample_topic(shown)
    for file in options.pop("files"):
        with reading("Reading", files=(file,), **options) as (_, batches):
            batch = next(one for one in batches if one.messages.posts["reason"].null_count())
            _tell(_report(batch, shown))


def _sample_topic(shown: int) -> None:
    from upswell.settings import load_settings
    from upswell.sources.sampling import sample_topic

    settings = load_settings()
    if not settings.source_topic:
        raise click.UsageError("Name a file, or set source_topic.")
    batch, paths = sample_topic(settings, TOPIC_RECORDS)
    _tell(_report(batch, shown))
    _tell(iter(["", f"Paths in the records: {', '.join(paths[:SHOWN_PATHS]) or 'none'}"]))
    if not batch.messages.posts["reason"].null_count():
        raise UpswellError("No record would count. Check source_format, source_fields and source_rules.")


def _report(batch: "Batch", shown: int) -> Iterator[str]:
    import polars as pl

    rows, posts = batch.rows, batch.messages.posts
    valid = posts["reason"].is_null()
    kinds = Counter(posts["kind"].filter(valid))
    outcomes = [f"{count:,} × {kind}" for kind, count in kinds.most_common()]
    outcomes += [f"{rows.skipped:,} skipped as no public post"] * bool(rows.skipped)
    outcomes += [f"{(~valid).sum():,} set aside"] * (not valid.all())
    yield f"{batch.source}, read as {rows.form}: {', '.join(outcomes)}."

    counts = valid & (posts["kind"] != "delete")
    table = [["Field", "From", "Missing in", ""]]
    for field, effect in WITHOUT.items():
        values = pl.Series(rows.fields.columns[field]).filter(counts)
        lacking = (
            int((values.list.len().fill_null(0) == 0).sum()) if field == "hashtags" else values.null_count()
        )
        missing = "all" if lacking == len(values) else f"{lacking:,}" if lacking else ""
        source = rows.sources.get(field, "" if rows.sources else field)
        table.append(
            [field, source if len(source) <= 40 else f"{source[:39]}…", missing, effect * bool(lacking)]
        )
    table += [[name, source[:40], "", ""] for name, source in rows.sources.items() if name not in WITHOUT]
    yield from _aligned(table)
    if untagged := int((counts & (posts["tags"] == 0)).sum()):
        yield f"No tag in {counted(untagged, 'post')}."

    table = [[rows.unit.capitalize(), "Kind", "Post", "Time", "Author", "Tags"]]
    for row in valid.arg_true().head(shown):
        post, author = (rows.fields.columns[name][row].as_py() or "" for name in ("postId", "userId"))
        tags = " ".join(f"#{tag}" for tag in batch.messages.uses.filter(row=row)["spelling"])
        time = "" if posts["kind"][row] == "delete" else iso(posts["time"][row])
        table.append([str(rows.places[row]), posts["kind"][row], post[-40:], time, author[-30:], tags[:80]])
    yield from _aligned(table) if len(table) > 1 else ()
    for reason, count in Counter(posts["reason"].drop_nulls()).most_common(SHOWN_REASONS):
        first = rows.places[posts["reason"].index_of(reason) or 0]
        yield f"Set aside, {count:,} × from {rows.unit} {first}: {reason}"


def _aligned(table: list[list[str]]) -> Iterator[str]:
    widths = [max(map(len, column)) for column in zip(*table, strict=True)]
    yield ""
    yield from ("  ".join(map(str.ljust, row, widths)).rstrip() for row in table)


def _tell(lines: Iterator[str]) -> None:
    for line in lines:
        click.echo(printable(line))
