import re
import socket
from pathlib import Path

import httpx
import psutil
import pytest
import yaml
from prometheus_client.parser import text_string_to_metric_families

from serving_layer.server import run
from tests.support import wait_for
from tests.support.services.api import ADMIN, INGEST, Cable, Stream, now, serving
from upswell.core.errors import UpswellError
from upswell.core.views import BatchState
from upswell.core.windows import DAY, iso
from upswell.local.status import platform_status
from upswell.settings import Settings
from upswell.storage.cassandra.store import Store
from upswell.storage.cassandra.views import BATCH_STATE

ALERTS = Path(__file__).parents[3] / "infra/prometheus/alerts.yml"
EVENT = {"postId": "1", "hashtags": ["a"]}


def test_it_does_not_listen_beyond_loopback_without_both_tokens(monkeypatch):
    monkeypatch.setattr(socket, "create_server", lambda *_, **__: pytest.fail("it listened"))
    servers = {"kafka_servers": "unused", "cassandra_hosts": "unused", "host": "0.0.0.0"}
    with pytest.raises(UpswellError, match="UPSWELL_INGEST_TOKEN and UPSWELL_ADMIN_TOKEN"):
        run(Settings(**servers))
    with pytest.raises(UpswellError, match="set UPSWELL_ADMIN_TOKEN to at least"):
        run(Settings(**servers, ingest_token="x" * 32, admin_token="admin"))


def test_a_taken_port_is_named():
    with socket.create_server(("127.0.0.1", 0)) as taken:
        port = taken.getsockname()[1]
        with pytest.raises(UpswellError, match=f"port {port}: Address already in use"):
            run(Settings(kafka_servers="unused", cassandra_hosts="unused", port=port))


def test_while_the_servers_are_away(settings):
    def listed(region):
        answer = api.get("/api/v1/trending", params={"region": region, "sort": "count"})
        return answer.is_success and (
            answer.json()["stale"],
            [one["hashtag"] for one in answer.json()["trending"]],
        )

    cable = Cable(settings.cassandra_hosts)
    with socket.socket() as no_kafka, Store(settings, timeout=60) as store:
        no_kafka.bind(("127.0.0.1", 0))
        kafka = f"127.0.0.1:{no_kafka.getsockname()[1]}"
        stream = Stream(store)
        with serving(settings, cassandra_hosts=cable.address, kafka_servers=kafka, admin_token="") as api:
            assert wait_for(lambda: listed("a")) == (True, [])  # no stream has ever run
            stream.publish({"region:a": {"Kept": 9}, "region:b": {"Unread": 9}})
            wait_for(lambda: listed("a") == (False, ["Kept"]))

            cable.pull()
            wait_for(lambda: listed("a") == (True, ["Kept"]))
            unread, refused = (
                api.get("/api/v1/trending?region=b"),
                api.post("/api/v1/events/hashtags", json=EVENT, headers=INGEST),
            )
            for answer in (unread, refused, api.get("/readyz")):
                assert (answer.status_code, answer.headers["retry-after"]) == (503, "2")
            assert "127.0.0.1" not in unread.text + api.get("/api/v1/status").text
            assert "Kafka" in refused.json()["detail"]
            assert api.get("/healthz").is_success
            assert api.get("/api/v1/admin/blocks", headers={"Authorization": "Bearer"}).status_code == 401

            cable.plugged = True
            stream.publish({})
            wait_for(lambda: listed("b") == (False, ["Unread"]))
    cable.close()


def test_a_gap_in_the_archive_is_listed_for_good_and_a_problem_for_a_month(settings):
    def status_with(gap):
        store.put(BATCH_STATE, BatchState(1, 0, now(), gaps=[gap]))
        wait_for(lambda: (api.get("/api/v1/status").json()["batch"] or {}).get("gaps") == [[*map(iso, gap)]])
        return " ".join(api.get("/api/v1/status").json()["problems"] + platform_status(settings)["problems"])

    with Store(settings, timeout=60) as store, serving(settings) as api:
        assert status_with((now() - 9 * DAY, now() - 8 * DAY)).count("Kafka dropped") == 2
        assert "Kafka dropped" not in status_with((now() - 40 * DAY, now() - 31 * DAY))
        Stream(store).publish({})
        assert {one["state"] for one in platform_status(settings)["services"].values()} == {"outside"}


def test_several_workers_agree_and_their_metrics_add_up(settings):
    def alone(method, path, **options):  # a new connection, which any worker may take
        return httpx.request(method, api.base_url.join(path), timeout=120, verify=False, **options)

    with Store(settings, timeout=60) as store, serving(settings, api_workers=2) as api:
        store.put(BATCH_STATE, BatchState(1, 0, now(), messages={"counted": 4}, live_error=0.0))
        Stream(store).publish({"global": {"Shown": 9, "Hidden": 9}}, lag=17)
        wait_for(lambda: api.put("/api/v1/admin/blocks/hidden", headers=ADMIN).is_success)

        def listeners():
            children = psutil.Process().children(recursive=True)
            return [
                child
                for child in children
                if child.status() != psutil.STATUS_ZOMBIE
                and any(
                    one.status == "LISTEN" and one.laddr.port == api.base_url.port
                    for one in child.net_connections()
                )
            ]

        wait_for(lambda: len(listeners()) >= 3)  # the two workers and their parent

        def agree():
            answers = [alone("GET", "/api/v1/trending") for _ in range(30)]
            texts = {(answer.text, answer.headers.get("etag")) for answer in answers}
            return len(texts) == 1 and "Shown" in answers[0].text and "Hidden" not in answers[0].text

        wait_for(agree)
        for _ in range(30):
            alone("POST", "/api/v1/events/hashtags", json=EVENT, headers=INGEST).raise_for_status()
        for _ in range(4):
            families = text_string_to_metric_families(alone("GET", "/metrics").text)
            samples = {
                (one.name, *one.labels.values()): one.value for family in families for one in family.samples
            }
            assert samples["upswell_ingest_messages_total", "accepted"] == 30
            assert samples["upswell_stream_lag_messages",] == 17
        assert samples["upswell_http_request_seconds_count", "/api/v1/events/hashtags", "202"] == 30

    rules = yaml.safe_load(ALERTS.read_text())["groups"][0]["rules"]
    alerted = {name for rule in rules for name in re.findall(r"upswell_\w+", rule["expr"])}
    assert alerted <= {name for name, *_ in samples}
