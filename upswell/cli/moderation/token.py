"""`upswell token`."""

import click

from upswell.core.errors import Unavailable


@click.group()
def token() -> None:
    """Prints a token, and keeps the moderators' own.

    The ingest token writes events and the admin token moderates. Both are generated at the first start.

    \b
    Example:
      curl -H "Authorization: Bearer $(upswell token admin)" localhost:8000/api/v1/admin/review
    """


def _printer(name: str) -> None:
    @token.command(name, help=f"Prints the {name} token.\n\n\b\nExample:\n  upswell token {name}")
    def command() -> None:
        from upswell.settings import load_settings

        settings = load_settings()
        if not (secret := getattr(settings, f"{name}_token").get_secret_value()):
            raise Unavailable(f"There is no {name} token in {settings.home} yet. `upswell up` generates it.")
        click.echo(secret)


_printer("ingest")
_printer("admin")


@token.command()
def airflow() -> None:
    """Prints Airflow's password.

    \b
    Example:
      upswell token airflow
    """
    from upswell.local.services.airflow import airflow_password, has_password
    from upswell.settings import load_settings

    home = load_settings().home
    if not has_password(home):
        raise Unavailable(f"Airflow has not run in {home} yet. `upswell up --airflow` starts it.")
    click.echo(airflow_password(home))


@token.command()
@click.argument("name")
def create(name: str) -> None:
    """Makes a token for the moderator NAME, and prints it. Only its hash is kept.

    \b
    Example:
      upswell token create night-shift
    """
    from upswell.settings import load_settings
    from upswell.storage.cassandra.store import Store
    from upswell.storage.moderators import create_token

    with Store(load_settings()) as store:
        click.echo(create_token(store, name))


@token.command("list")
def list_tokens() -> None:
    """Prints the moderators, and when each token was made or revoked.

    \b
    Example:
      upswell token list
    """
    from upswell.core.windows import iso
    from upswell.settings import load_settings
    from upswell.storage.cassandra.store import Store
    from upswell.storage.moderators import moderators

    with Store(load_settings()) as store:
        lines = [
            f"{one.name}  created {iso(one.created_at)}"
            + (f"  revoked {iso(one.revoked_at)}" if one.revoked_at else "")
            for one in moderators(store)
        ]
    click.echo("\n".join(lines) or "No moderator has a token. `upswell token create NAME` makes one.")


@token.command()
@click.argument("name")
def revoke(name: str) -> None:
    """Ends the token of the moderator NAME at once. Their decisions stand.

    \b
    Example:
      upswell token revoke night-shift
    """
    from upswell.settings import load_settings
    from upswell.storage.cassandra.store import Store
    from upswell.storage.moderators import revoke_token

    with Store(load_settings()) as store:
        revoke_token(store, name)
    click.echo(f"Revoked: {name}")
