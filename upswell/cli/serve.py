"""`upswell serve`."""

import click


@click.command()
@click.option("--host", help="Where to listen. Any address but loopback needs both tokens.")
@click.option("--port", type=click.IntRange(1, 65535), help="The port. Default: 8000.")
@click.option("--workers", "api_workers", type=click.IntRange(1), help="Processes. Default: 1.")
def serve(**options: str | int | None) -> None:
    """Runs the API and the dashboard alone, as deployed.

    \b
    Example:
      UPSWELL_KAFKA_SERVERS=kafka:9092 UPSWELL_CASSANDRA_HOSTS=db:9042 upswell serve --workers 4
    """
    from serving_layer.server import run
    from upswell.settings import load_settings

    run(load_settings().model_copy(update={name: value for name, value in options.items() if value}))
