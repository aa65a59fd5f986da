"""A steady load over HTTP, with a record of every post that was acknowledged."""

import random
import threading
import time

import httpx

from tests.support.platform import Platform
from upswell.clock import now
from upswell.core.windows import DAY

BLOCKED, BANNED = "tag3", "user7"
TAGS = [f"tag{number}" for number in range(40)]
OLD_SHARE = 0.2


class Traffic(threading.Thread):
    """Like a real client, it sends again what wasn't acknowledged."""

    def __init__(self, platform: Platform, seed: int, rate: int) -> None:
        super().__init__(daemon=True)
        self.acknowledged: list[dict] = []
        self.old_day = (now() // DAY - 3) * DAY  # some posts are dated then, to keep batch busy
        self._platform, self._random, self._rate = platform, random.Random(seed), rate
        self._ending = threading.Event()

    def run(self) -> None:
        while not self._ending.wait(0.25):
            self.send([self._post() for _ in range(max(1, self._rate // 4))])

    def finish(self) -> None:
        self._ending.set()
        self.join()

    def send(self, posts: list[dict]) -> None:
        deadline = time.monotonic() + 600
        while time.monotonic() < deadline:
            try:
                if self._platform.send(posts)["accepted"] == len(posts):
                    self.acknowledged += posts
                    return
            except httpx.HTTPError:
                pass
            time.sleep(0.5)
        raise TimeoutError("The API has taken no post for 10 minutes")

    def _post(self) -> dict:
        chance = self._random
        return {
            "postId": f"{chance.getrandbits(96):x}",
            "userId": f"user{chance.randrange(300)}",
            "hashtags": chance.choices(TAGS, [1 / rank for rank in range(1, len(TAGS) + 1)], k=2),
            "timestamp": self.old_day + chance.randrange(DAY) if chance.random() < OLD_SHARE else now(),
            "region": "drill",
        }
