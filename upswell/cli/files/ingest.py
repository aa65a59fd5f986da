"""`upswell ingest`."""

from collections import deque
from concurrent.futures import Future
from typing import TYPE_CHECKING, Any

import click

from upswell.cli.files.reading import file_options, reading
from upswell.core.errors import Unavailable, UpswellError
from upswell.core.wording import counted

if TYPE_CHECKING:
    from upswell.formats.reader import Batch

UNACKNOWLEDGED_BATCHES = 2
NUMBERED = (
    "The id column counts 1, 2, 3, and a post with an id that was sent before is a repeat. If each of your "
    "files starts again at 1, send the others with --column postId="
)


@click.command()
@file_options
def ingest(**options: Any) -> None:
    """Sends files, folders, globs or - (a pipe) to Kafka.

    Reads all that `upswell top` reads; `upswell sample` shows how. Bad rows are reported and left out.
    Sending a file again doubles nothing in the exact counts.

    \b
    Examples:
      upswell ingest posts.jsonl.gz
      upswell ingest export.csv --column text=Body --timezone Europe/Paris
      tail -f events.jsonl | upswell ingest -
    """
    from upswell.settings import load_settings
    from upswell.storage.kafka import Sender, ensure_topics

    settings = load_settings()
    sending: deque[Future[None]] = deque()
    posts = uses = 0
    interrupted = False
    dated: set[str] = set()
    with reading("Sending", **options) as (reader, batches):
        ensure_topics(settings)
        with Sender(settings) as sender:
            try:
                for batch in batches:
                    if batch.source not in dated and not options["default_time"]:
                        dated |= _require_times(batch)
                    if messages := batch.encoded():
                        sending.append(sender.submit(messages, keys=batch.keys()))
                        posts, uses = posts + len(messages), uses + len(batch.messages.uses)
                    while sending and (sending[0].done() or len(sending) > UNACKNOWLEDGED_BATCHES):
                        sending.popleft().result()
            except KeyboardInterrupt:
                interrupted = True
            except UpswellError as error:
                if posts and not isinstance(error, Unavailable):
                    _wait(sending)
                    click.echo(f"Sent {counted(posts, 'post')} before this error.", err=True)
                raise
            _wait(sending)
    skipped = f" Skipped {counted(reader.skipped, 'record')} other than public posts." * bool(reader.skipped)
    click.echo(f"Sent {counted(posts, 'post')} with {counted(uses, 'hashtag')}.{skipped}")
    if reader.numbered:
        click.echo(NUMBERED, err=True)
    if interrupted and reader.size is not None:
        raise click.Abort


def _require_times(batch: "Batch") -> set[str]:
    """Old posts that were all dated now would make false trends. A pipe's posts may well be new."""
    untimed, posts = batch.untimed()
    if untimed and untimed == posts and not batch.endless:
        raise UpswellError(
            f"{batch.source}: its posts have no times. Name their column with --column timestamp=NAME, or "
            "date them all with --default-time 2024-12-15 or --default-time now."
        )
    return {batch.source} if posts else set()


def _wait(sending: deque[Future[None]]) -> None:
    for acknowledged in sending:
        acknowledged.result()
