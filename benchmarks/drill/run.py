"""One drill: an installation under load, the faults in turn, and the checks after each and at the end."""

import random
import time
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from typing import NamedTuple

from benchmarks.drill import checks
from benchmarks.drill.faults import FAULTS, Scene, drop_unread
from benchmarks.drill.traffic import BANNED, BLOCKED, OLD_SHARE, Traffic
from tests.support.services.platform import Platform
from upswell.local.status import SERVICES
from upswell.local.supervision.supervisor import SERVERS


class Step(NamedTuple):
    name: str
    result: str
    fresh_after: float = 0  # seconds, from when Kafka and Cassandra were both running


def run_drill(platform: Platform, faults: Sequence[str], seed: int, rate: int) -> Iterator[Step]:
    """Raises at the first check that fails. The caller stops the platform."""
    platform.run("up", "--detach")
    with drilling(platform, seed, rate) as scene:
        for number, name in enumerate(faults, 1):
            time.sleep(scene.chance.uniform(2, 6))
            yield survive(scene, number, name)
    checks.check_no_loss_reported(scene)
    yield Step("The block and the ban", f"stood in all {scene.traffic.lists_read:,} lists that were read")

    lost_at = lose_messages(scene)
    checks.check_archive(scene)
    checks.check_reports(scene)
    yield Step("Batch counts each acknowledged post once", checks.check_outcomes(scene))
    checks.check_live(scene, "24h")
    yield Step("The merged 24h window", "equals the true counts")
    checks.check_loss_reported(scene, lost_at)
    yield Step("Messages that Kafka dropped unread", "show in status and the API")


@contextmanager
def drilling(platform: Platform, seed: int, rate: int, old_share: float = OLD_SHARE) -> Iterator[Scene]:
    """Puts a running platform under load, with a block and a ban. At the end every post is acknowledged."""
    platform.admin("PUT", f"blocks/{BLOCKED}")
    platform.admin("PUT", f"bans/{BANNED}")
    scene = Scene(platform, Traffic(platform, seed, rate, old_share), random.Random(seed))
    scene.traffic.start()
    try:
        yield scene
        scene.traffic.finish()
    finally:
        scene.traffic.abandon()


def lose_messages(scene: Scene) -> int:
    """Has Kafka drop unread messages, and runs batch. Returns the time of the loss."""
    lost_at = drop_unread(scene)
    scene.platform.run("batch")
    return lost_at


def survive(scene: Scene, number: int, name: str) -> Step:
    """Causes one fault, waits for the recovery, and checks the live list."""
    FAULTS[name](scene)
    ended = time.monotonic()
    # The stream and the API are timed from their death, since the launcher calls a stream running only
    # once it has caught up.
    checks.await_running(scene, *SERVERS)
    back = time.monotonic()
    checks.await_fresh(scene, f"marker-{number}")
    fresh_after = time.monotonic() - back
    result = f"servers running after {back - ended:.0f} s, lists fresh {fresh_after:.0f} s later"
    checks.await_running(scene, *SERVICES)
    checks.check_live(scene, "1h")
    if name == "wipe-cassandra":
        checks.check_views_return(scene)
        result += f", batch views {time.monotonic() - back:.0f} s later"
    return Step(f"{number}. {name}", result, fresh_after)
