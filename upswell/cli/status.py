"""`upswell status`."""

import json
from typing import Any

import click

from upswell.core.errors import EXIT_UNAVAILABLE


@click.command()
@click.option("--json", "as_json", is_flag=True, help="Print JSON.")
def status(as_json: bool) -> None:
    """Shows what runs, how far it has come, and what is wrong.

    The exit code is 3 if Upswell is not running.

    \b
    Examples:
      upswell status
      upswell status --json | jq -e '.problems == []'
    """
    from upswell.local.home import not_running
    from upswell.local.status import platform_status
    from upswell.settings import load_settings

    settings = load_settings()
    found = platform_status(settings)
    if as_json:
        click.echo(json.dumps(found, indent=2))
    else:
        click.echo("\n".join(_lines(found) if found["running"] else [not_running(settings.home)]))
        for problem in found["problems"]:
            click.echo(f"Problem: {problem}")
    if not found["running"]:
        raise SystemExit(EXIT_UNAVAILABLE)


def _lines(found: dict[str, Any]) -> list[str]:
    rows = {"url": found["url"], "home": found["home"]}
    for name, service in found["services"].items():
        pid, restarts = service["pid"], service["restarts"]
        rows[name] = (
            service["state"] + f", pid {pid}" * bool(pid) + f", restarts: {restarts}" * bool(restarts)
        )
    if found["lag"] is not None:
        rows["lag"] = f"{found['lag']:,} messages, {found['secondsBehind']:,} s"
        rows["messages"] = f"{found['messages']:,} read, {found['setAside']:,} set aside"
        rows["scopes"] = f"{found['scopes']:,} live, {found['refusedScopes']:,} refused"
    batch = found["batch"]
    unknown = "unknown" if found["lag"] is None else "nothing published yet"
    rows["batch"] = f"exact until {found['cutoff']}" if found["cutoff"] else unknown
    rows["batch"] += f"; running now, pid {batch['pid']}" * bool(batch["pid"])
    width = max(map(len, rows))
    return [f"{name:{width}}  {value}" for name, value in rows.items() if value]
