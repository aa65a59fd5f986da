"""`upswell report`."""

from functools import partial
from pathlib import Path

import click

from upswell.core.errors import UpswellError

SUFFIXES = (".html", ".json", ".csv")


@click.command()
@click.argument("year", type=click.IntRange(1970, 9998))
@click.option("--region", help="Only this region, such as us-east or IN/KA.")
@click.option("--lang", help="Only this language, such as es.")
@click.option(
    "-k", type=click.IntRange(1, 100), default=25, show_default=True, help="Length of the top list."
)
@click.option(
    "-o",
    "--output",
    "files",
    type=click.Path(dir_okay=False, writable=True, path_type=Path),
    multiple=True,
    required=True,
    help="A .html, .json or .csv file. May be given more than once.",
)
def report(year: int, region: str | None, lang: str | None, k: int, files: tuple[Path, ...]) -> None:
    """Writes the year in review, after counting all that has come in.

    \b
    Examples:
      upswell report 2024 -o 2024.html
      upswell report 2024 --region us-east -o east.html -o east.csv
    """
    if region and lang:
        raise click.UsageError("Give --region or --lang, not both.")
    for file in files:
        if file.suffix.lower() not in SUFFIXES:
            raise click.BadParameter(f"{file} must end in .html, .json or .csv.", param_hint="-o")
        if not file.parent.is_dir():
            raise click.BadParameter(f"The folder {file.parent} does not exist.", param_hint="-o")

    import msgspec

    from batch_layer.pipeline import run_batch
    from upswell.core.events.places import language_key, region_key
    from upswell.core.scopes import scope_name
    from upswell.reports.year_page import year_page
    from upswell.reports.year_table import year_table
    from upswell.settings import load_settings
    from upswell.storage.cassandra.store import Store
    from upswell.storage.cassandra.years import report_years, year_report
    from upswell.storage.decisions import load_rules

    settings, say = load_settings(), partial(click.echo, err=True)
    scope = scope_name(region and region_key(region), lang and language_key(lang))
    run_batch(settings, "year", years=[year], scopes=[scope], say=say)
    with Store(settings) as store:
        review = year_report(store, year, scope, load_rules(store).blocked, k)
        if review is None:
            years = report_years(store)
            where = f" for {region or lang}" if year in years else ""
            others = f" There are reports of {', '.join(map(str, years))}." if years and not where else ""
            raise UpswellError(f"{year} has no posts with hashtags{where}.{others}")
    writers = {
        ".html": year_page,
        ".csv": year_table,
        ".json": lambda review: msgspec.json.format(msgspec.json.encode(review)).decode() + "\n",
    }
    for file in files:
        try:
            file.write_bytes(writers[file.suffix.lower()](review).encode())
        except OSError as error:
            raise UpswellError(f"Can't write {file}: {error.strerror}.") from None
    part = f" (part year: {review.first_day} to {review.last_day})" * review.partial
    say(f"Wrote {', '.join(map(str, files))}: {review.posts:,} posts of {year}{part}.")
