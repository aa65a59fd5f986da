"""Commands that run the whole platform on this machine."""

import sys
from typing import TYPE_CHECKING

import click

if TYPE_CHECKING:
    from upswell.settings import Settings

detach_option = click.option(
    "--detach", "-d", is_flag=True, help="Return when it is ready, and keep running in the background."
)


@click.command()
@detach_option
def demo(detach: bool) -> None:
    """Runs Upswell on simulated posts, and prints the trends.

    It loads two weeks of history and keeps the posts flowing until Ctrl-C. Its home is the folder `demo`
    in UPSWELL_HOME, and it never uses the servers or data of your own installation.

    \b
    Example:
      upswell demo
    """
    from upswell.local.demo import Demo, enter_demo_home
    from upswell.settings import load_settings

    given = enter_demo_home(load_settings(local=False))
    if detach:
        sys.exit(_in_background(given, "demo"))
    Demo(given).run()


@click.command()
@detach_option
@click.option("--airflow", is_flag=True, help="Run Airflow too, and let it schedule the batch layer.")
def up(detach: bool, airflow: bool) -> None:
    """Runs Kafka, Cassandra, both layers and the API.

    All listen on loopback, and their data lies in UPSWELL_HOME. A part that dies is started again. Where
    kafka_servers or cassandra_hosts is set, that server is used instead. Ctrl-C stops everything.

    \b
    Examples:
      upswell up --detach
      UPSWELL_HOME=/srv/second UPSWELL_PORT=8001 upswell up
    """
    from upswell.settings import load_settings

    given = load_settings(local=False)
    if detach:
        sys.exit(_in_background(given, "up", *["--airflow"] * airflow))
    from upswell.local.launcher import Launcher

    Launcher(given, airflow).run()


@click.command()
def down() -> None:
    """Stops what `upswell up` started. The data stays.

    \b
    Example:
      upswell down
    """
    from upswell.local.control import shut_down
    from upswell.local.home import not_running
    from upswell.settings import home_folder

    home = home_folder()
    click.echo("Upswell has stopped." if shut_down(home) else not_running(home))


def _in_background(given: "Settings", *arguments: str) -> int:
    from upswell.local.control import detach
    from upswell.local.downloads import download

    download(given, "--airflow" in arguments)  # here, where its progress can be seen
    return detach(given.home, *arguments)
