"""A load generator with at-least-once delivery. It records every post that the API acknowledged."""

import random
import threading
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress

import httpx

from tests.support.services.platform import Platform
from upswell.clock import now
from upswell.core.windows import DAY

REGION, BLOCKED, BANNED = "drill", "tag3", "user7"
BANNED_TAG = "onlybanned"  # no other author uses it, so it shows if the ban lapses for a moment
TAGS = [f"tag{number}" for number in range(40)]
OLD_SHARE, BANNED_SHARE, LOST_ANSWER_SHARE = 0.2, 0.05, 0.05
PATIENCE = 600


class Traffic(threading.Thread):
    """Like a real client, it sends again what wasn't acknowledged. It also reads the list as it goes."""

    def __init__(self, platform: Platform, seed: int, rate: int, old_share: float = OLD_SHARE) -> None:
        super().__init__(daemon=True)
        self.acknowledged: list[dict] = []
        self.refusals = 0
        self.lists_read = 0
        self.leaks: list[str] = []  # moderated tags that a list has shown
        self.old_day = (now() // DAY - 3) * DAY  # some posts are dated then, for the daily report
        self._platform, self._random, self._rate = platform, random.Random(seed), rate
        self._old_share, self._abandoned = old_share, False
        self._ending, self._turn = threading.Event(), threading.Lock()

    def run(self) -> None:
        while not self._ending.wait(0.5):
            posts = [self._post() for _ in range(max(1, self._rate // 2))]
            with self._turn:
                if self._random.random() < LOST_ANSWER_SHARE:
                    self._try(posts)
                self.send(posts)
            self._read()

    def finish(self) -> None:
        """Returns when the last posts have been acknowledged."""
        self._ending.set()
        self.join()

    def abandon(self) -> None:
        self._abandoned = True
        self._ending.set()

    @contextmanager
    def paused(self) -> Iterator[None]:
        """Meanwhile, every post that was sent has been acknowledged."""
        with self._turn:
            yield

    def send(self, posts: list[dict]) -> None:
        deadline = time.monotonic() + PATIENCE
        while not self._try(posts):
            if self._abandoned:
                return
            if time.monotonic() > deadline:
                raise TimeoutError(f"The API has taken no post for {PATIENCE} s")
            self.refusals += 1
            self._read()
            time.sleep(0.5)
        self.acknowledged += posts

    def _try(self, posts: list[dict]) -> bool:
        with suppress(httpx.HTTPError):
            return self._platform.send(posts)["accepted"] == len(posts)
        return False

    def _read(self) -> None:
        with suppress(httpx.HTTPError):
            rows = self._platform.get("/api/v1/trending", region=REGION, sort="count", k=100)["trending"]
            self.lists_read += bool(rows)
            self.leaks += [row["hashtag"] for row in rows if row["hashtag"] in (BLOCKED, BANNED_TAG)]

    def _post(self) -> dict:
        chance = self._random
        banned = chance.random() < BANNED_SHARE
        tags = chance.choices(TAGS, [1 / rank for rank in range(1, len(TAGS) + 1)], k=2)
        return {
            "postId": f"{chance.getrandbits(96):x}",
            "userId": BANNED if banned else f"author{chance.randrange(300)}",
            "hashtags": tags + [BANNED_TAG] * banned,
            "timestamp": self.old_day + chance.randrange(DAY) if chance.random() < self._old_share else now(),
            "region": REGION,
        }
