"""The commands of `upswell moderate` that look into things: the queue, a tag's accounts and the log."""

import json

import click

from upswell.cli.files.reading import printable
from upswell.cli.moderation.deciding import connected, json_option, note_option, record


@click.command()
@click.option("--region", help="Only this region. Default: every region and language.")
@click.option("--lang", help="Only this language.")
@json_option
def queue(region: str | None, lang: str | None, as_json: bool) -> None:
    """Prints the tags that are held or reported, and why.

    \b
    Example:
      upswell moderate queue --region us-east
    """
    from dataclasses import asdict

    from serving_layer.query.review import read_queue
    from upswell.settings import load_settings

    found = read_queue(load_settings(), region, lang)
    if as_json:
        click.echo(json.dumps([asdict(held) for held in found.held], ensure_ascii=False))
    for held in [] if as_json else found.held:
        name = f"#{held.hashtag}" if held.kind == "post" else f'search "{held.hashtag}"'
        status = "" if held.held else ", not held"
        where = f"{held.lang or held.region}, {held.window}"
        click.echo(printable(f"{name}: {held.count:,} uses by {held.authors:,} authors ({where}){status}"))
        click.echo(printable(f"  {held.reason}"))
    if not (as_json or found.held):
        click.echo("Nothing waits for review.")
    if found.scopes_left_out:
        click.echo(
            f"{found.scopes_left_out:,} narrow scopes were not searched; name one with --region.", err=True
        )


@click.command()
@click.argument("tag")
@click.option("--window", type=click.Choice(["5m", "1h", "24h"]), default="1h", show_default=True)
@click.option("--region", help="Only their posts in this region.")
@click.option("--lang", help="Only their posts in this language.")
@click.option("--kind", type=click.Choice(["post", "search"]), default="post", show_default=True)
@click.option(
    "--signal", "signals", multiple=True, help="Only those with this signal, or with any of several."
)
@click.option("--ban", is_flag=True, help="Ban all that are listed.")
@note_option
@json_option
def authors(
    tag: str,
    window: str,
    region: str | None,
    lang: str | None,
    kind: str,
    signals: tuple[str, ...],
    ban: bool,
    note: str,
    as_json: bool,
) -> None:
    """Prints the accounts behind TAG, with their posts and signals.

    \b
    Examples:
      upswell moderate authors BuyNow
      upswell moderate authors BuyNow --signal flooding --ban --note "Flood"
    """
    from dataclasses import asdict

    from serving_layer.http.admin_schemas import Author
    from serving_layer.query.authors import find_authors
    from upswell.core.accounts import SIGNALS
    from upswell.core.events.places import language_key, region_key
    from upswell.core.moderation.decisions import asked
    from upswell.core.windows import WINDOWS, iso
    from upswell.core.wording import counted
    from upswell.storage.decisions import load_rules

    if region and lang:
        raise click.UsageError("Give --region or --lang, not both.")
    if unknown := set(signals) - SIGNALS.keys():
        raise click.UsageError(f"{unknown.pop()!r} is not a signal. They are: {', '.join(SIGNALS)}.")
    with connected() as (settings, store):
        place = region and region_key(region), lang and language_key(lang)
        found = find_authors(settings, load_rules(store), tag, WINDOWS[window], *place, kind)
    chosen = [one for one in found.accounts if not signals or set(signals) & set(one.signals)]
    if as_json:
        click.echo(
            json.dumps(
                [Author(**asdict(one)).model_dump(by_alias=True) for one in chosen], ensure_ascii=False
            )
        )
    for one in [] if as_json else chosen:
        marks = ", ".join([*one.signals, *["banned"] * one.banned])
        cells = one.user_id, counted(one.posts, kind), marks, one.client, f"e.g. {' '.join(one.examples)}"
        click.echo(printable("  ".join(filter(None, cells))))
    if not chosen:
        click.echo("No such account in this window.", err=True)
    if not found.complete:
        click.echo(f"Only the newest messages were read, from about {iso(found.start)}.", err=True)
    if ban and chosen:
        made = record([asked("ban", one.user_id, note=note) for one in chosen])
        click.echo(f"Banned: {counted(len(made), 'account')}.", err=as_json)


@click.command()
@click.option("--search", default="", help="Only entries that contain this text.")
@click.option("--action", default="", help="Only this action, such as ban.")
@click.option("--by", default="", help="Only this moderator's decisions.")
@click.option("--limit", type=click.IntRange(min=1), default=100, show_default=True)
@json_option
def log(search: str, action: str, by: str, limit: int, as_json: bool) -> None:
    """Prints every decision and lifting, newest first.

    \b
    Example:
      upswell moderate log --action ban
    """
    from serving_layer.http.admin_schemas import Logged
    from upswell.core.moderation.decisions import MATTERS
    from upswell.storage.decisions import load_log

    if action and action not in MATTERS:
        raise click.UsageError(f"{action!r} is not an action. They are: {', '.join(MATTERS)}.")
    with connected() as (_, store):
        rows = [Logged.of(entry).model_dump() for entry in load_log(store, search, action, by)[:limit]]
    lines = [printable("  ".join(filter(None, (row | {"undo": ""}).values()))) for row in rows]
    click.echo(json.dumps(rows, ensure_ascii=False) if as_json else "\n".join(lines) or "No decisions.")


@click.command()
@click.argument("ids", metavar="ID...", nargs=-1, required=True)
@note_option
def undo(ids: tuple[str, ...], note: str) -> None:
    """Goes back to what stood before these entries of the log.

    \b
    Example:
      upswell moderate undo 193cabc4f40-5be1d3a07c9e2f64
    """
    from upswell.storage.decisions import undos

    with connected() as (_, store):
        wanted = undos(store, ids, note)
    for decision in record(wanted, warn=True):
        click.echo(printable(f"Undone: {decision.action} {decision.subject}"))
