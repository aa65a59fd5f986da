"""Release 0.2.0, which wrote version 1 of every format. Git has its code, and today's libraries run it."""

import shutil
import subprocess
from pathlib import Path

from filelock import FileLock

from tests.support.services.platform import Platform
from upswell.settings import Settings

COMMIT = "fea5f21"
PACKAGES = "upswell", "speed_layer", "batch_layer", "serving_layer"


class OldPlatform(Platform):
    def __init__(self, home, **settings):
        super().__init__(home, **settings)
        self.folder = old_code()  # Spark's workers import from the current folder first
        # Its kernels see a few hundred posts, so optimising them would only cost time.
        self.env |= {"PYTHONPATH": str(self.folder), "NUMBA_OPT": "0"}


def old_code():
    """Kept among the downloads, so that Numba compiles its kernels once."""
    folder = Settings().cache.expanduser().absolute() / "releases" / COMMIT
    with FileLock(folder.with_suffix(".lock")):
        if not folder.exists():
            command = ["git", "archive", COMMIT, *PACKAGES]
            archive = subprocess.run(command, cwd=Path(__file__).parents[2], capture_output=True)
            assert not archive.returncode, f"This test needs the history in Git: {archive.stderr.decode()}"
            draft = folder.with_suffix(".partial")
            shutil.rmtree(draft, ignore_errors=True)
            draft.mkdir()
            subprocess.run(["tar", "-x"], cwd=draft, input=archive.stdout, check=True)
            draft.rename(folder)
    return folder
