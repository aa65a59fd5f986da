"""An installation, driven through the `upswell` command as a user would."""

import json
import os
import subprocess
import sys
import tomllib
from functools import cached_property

import httpx

from upswell.settings import LOCAL_FILE, Settings


class Platform:
    folder = None  # where its commands run

    def __init__(self, home, **settings):
        self.home = home
        self._given = settings
        # Making a client costs more than a request. No connection is kept, as the API may be restarted.
        self._http = httpx.Client(limits=httpx.Limits(max_keepalive_connections=0))
        self.env = os.environ | {f"UPSWELL_{key.upper()}": str(value) for key, value in settings.items()}
        self.env["UPSWELL_HOME"] = str(home)

    def command(self, *args):
        return [sys.executable, "-m", "upswell", *map(str, args)]

    def run(self, *args, check=True, timeout=900, input=None):
        """Returns the finished process, with `stdout` and `stderr` as text."""
        options = {"env": self.env, "cwd": self.folder, "input": input, "timeout": timeout}
        done = subprocess.run(self.command(*args), capture_output=True, text=True, **options)
        assert not (check and done.returncode), f"upswell {args}:\n{done.stdout}{done.stderr}\nin {self.home}"
        return done

    def status(self):
        return json.loads(self.run("status", "--json", check=False).stdout)

    def get(self, path, **params):
        return self._http.get(self.url + path, params=params, timeout=60).raise_for_status().json()

    def send(self, events):
        """Posts events in bulk, and returns the answer."""
        lines = "".join(json.dumps(event) + "\n" for event in events)
        headers = {"Authorization": f"Bearer {self.ingest_token}", "Content-Type": "application/x-ndjson"}
        url = f"{self.url}/api/v1/events/hashtags/bulk"
        return self._http.post(url, content=lines, headers=headers, timeout=120).raise_for_status().json()

    def admin(self, method, path, **options):
        headers = {"Authorization": f"Bearer {self.admin_token}"}
        url = f"{self.url}/api/v1/admin/{path}"
        return (
            self._http.request(method, url, headers=headers, timeout=60, **options).raise_for_status().json()
        )

    @cached_property
    def settings(self):
        return Settings(**tomllib.loads((self.home / LOCAL_FILE).read_text()) | self._given, home=self.home)

    @property
    def url(self):
        return f"http://127.0.0.1:{self.settings.port}"

    @property
    def ingest_token(self):
        return self.settings.ingest_token.get_secret_value()

    @property
    def admin_token(self):
        return self.settings.admin_token.get_secret_value()
