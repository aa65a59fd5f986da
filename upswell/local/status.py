"""What `upswell status` reports: processes from the launcher's record, progress from Cassandra."""

from typing import Any

from upswell.clock import now
from upswell.core.errors import Unavailable
from upswell.core.views import BatchState, Heartbeat
from upswell.core.windows import HOUR, MINUTE, SECOND, iso
from upswell.jvm.logs import last_words, log_path
from upswell.local.disks import full_disks
from upswell.local.home import Entry, Record, launcher_pid, read_record, running_children
from upswell.settings import Settings
from upswell.storage.cassandra.reports import BATCH_RUN
from upswell.storage.cassandra.store import Store
from upswell.storage.cassandra.views import BATCH_STATE, HEARTBEAT
from upswell.storage.gaps import worth_alerting

SERVICES = ("kafka", "cassandra", "stream", "api")


def platform_status(settings: Settings) -> dict[str, Any]:
    home = settings.home
    record, launcher = read_record(home), launcher_pid(home)
    alive = running_children(home, record)
    services = _services(settings, record, alive, supervised=launcher is not None)
    problems = full_disks(settings)
    if launcher:
        unready = ((name, one["state"]) for name, one in services.items())
        problems += [f"{name} is {state}." for name, state in unready if state not in ("running", "outside")]
    elif alive:
        problems.append("The launcher has died, so nothing is restarted. Run `upswell up` or `upswell down`.")

    heartbeat = batch = run = None
    if services["cassandra"]["state"] in ("running", "outside"):
        try:
            with Store(settings, timeout=5) as store:
                heartbeat, batch, run = store.get(HEARTBEAT), store.get(BATCH_STATE), store.get(BATCH_RUN)
        except Unavailable as error:
            problems.append(str(error))
    progress = _progress(heartbeat, batch)
    problems += _shortfalls(heartbeat, batch)
    if run and now() - run.started_at > HOUR:
        problems.append(
            f"The batch run `{run.command}` that started at {iso(run.started_at)} is overdue. "
            f"It last said: {run.doing}"
        )
    if record.last_batch.failed_at > (batch.finished_at if batch else 0):
        problems.append(f"The last batch run failed: {last_words(log_path(home, 'batch'))}")
    if deployed := record.pid is None and heartbeat is not None and now() - heartbeat.computed_at < MINUTE:
        for name in ("stream", "api"):
            services[name]["state"] = "outside"
    return {
        "running": bool(launcher or alive or deployed),
        "url": record.url if launcher or alive else settings.public_url or None,
        "home": str(home),
        "launcher": {"state": "running" if launcher else "stopped", "pid": launcher},
        "services": services,
        "batch": {
            "pid": alive.get("batch"),
            "finishedAt": iso(batch.finished_at) if batch else None,
            "messages": batch.messages if batch else {},
        },
        **progress,
        "problems": problems,
    }


def _services(settings: Settings, record: Record, alive: dict[str, int], supervised: bool) -> dict[str, dict]:
    outside = {"kafka": settings.kafka_servers, "cassandra": settings.cassandra_hosts}
    services = {}
    for name in dict.fromkeys([*SERVICES, *record.services]):
        is_outside = name in outside and (record.services or (outside[name] and not supervised))
        entry = record.services.get(name) or Entry("outside" if is_outside else "waiting")
        state = entry.state
        if name not in alive and state != "outside":
            state = "stopped" if not supervised else "waiting" if state == "waiting" else "restarting"
        services[name] = {"state": state, "pid": alive.get(name), "restarts": entry.restarts}
    return services


def _progress(heartbeat: Heartbeat | None, batch: BatchState | None) -> dict[str, Any]:
    # The stream counts sooner, but from zero again when its state is rebuilt.
    set_aside = max(
        heartbeat.set_aside if heartbeat else 0, batch.messages.get("set_aside", 0) if batch else 0
    )
    return {
        "lag": heartbeat.lag if heartbeat else None,
        "secondsBehind": max(0, now() - heartbeat.read_until) // SECOND if heartbeat else None,
        "messages": heartbeat.messages if heartbeat else 0,
        "setAside": set_aside,
        "cutoff": iso(batch.cutoff) if batch else None,
        "gaps": [{"from": iso(start), "to": iso(end)} for start, end in _gaps(heartbeat, batch)],
        "scopes": heartbeat.scopes if heartbeat else 0,
        "refusedScopes": heartbeat.refused_scope_count if heartbeat else 0,
        "refusedScopeExamples": heartbeat.refused_scopes if heartbeat else [],
    }


def _gaps(heartbeat: Heartbeat | None, batch: BatchState | None) -> list[tuple[int, int]]:
    return sorted({*(heartbeat.gaps if heartbeat else ()), *(batch.gaps if batch else ())})


def _shortfalls(heartbeat: Heartbeat | None, batch: BatchState | None) -> list[str]:
    found = [
        f"Kafka dropped unread messages received from {iso(start)} to {iso(end)}."
        for start, end in worth_alerting(_gaps(heartbeat, batch))
    ]
    if heartbeat and heartbeat.rebuilding:
        found.append(
            "The stream's state was damaged, and is being rebuilt from Kafka. The live lists are stale."
        )
    if heartbeat and now() - heartbeat.read_until > MINUTE:
        found.append(f"The live lists are stale: the stream has read up to {iso(heartbeat.read_until)}.")
    if heartbeat and heartbeat.refused_scope_count:
        found.append(
            f"{heartbeat.refused_scope_count:,} scopes have no live lists of their own, such as "
            f"{', '.join(map(repr, heartbeat.refused_scopes[:3]))}. Raise max_scopes."
        )
    if batch and now() - batch.finished_at > 3 * HOUR:
        found.append(f"No batch run has finished since {iso(batch.finished_at)}.")
    return found
