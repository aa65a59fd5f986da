import json
import re
import subprocess
import sys

import jsonschema_rs

from serving_layer.http import examples
from tests.support import wait_for
from tests.support.services.api import ADMIN_TOKEN, INGEST_TOKEN, Stream, now, serving
from upswell.core.events.decoding import FIELDS
from upswell.storage.cassandra.reports import REPORTED_UNTIL
from upswell.storage.cassandra.store import Store
from upswell.storage.cassandra.years import YEAR_REPORT

CHECKS = (
    "not_a_server_error,status_code_conformance,content_type_conformance,"
    "response_headers_conformance,response_schema_conformance,ignored_auth"
)


def test_every_call_is_described_with_an_example_that_fits(api):
    document = api.get("/openapi.json").json()
    schemas = document["components"]["schemas"]
    assert set(re.findall(r'"#/components/schemas/(.*?)"', json.dumps(document))) <= set(schemas)
    assert set(schemas["Event"]["properties"]) == set(FIELDS)
    operations = [(path, one) for path, methods in document["paths"].items() for one in methods.values()]
    assert len({operation["operationId"] for _, operation in operations}) == len(operations)
    for path, operation in operations:
        assert operation["description"], path
        assert all(parameter["description"] for parameter in operation.get("parameters", [])), path
        assert ("security" in operation) == path.startswith(("/api/v1/admin", "/api/v1/events")), path
        if "/admin/" not in path:
            answer = next(iter(operation["responses"][min(operation["responses"])]["content"].values()))
            jsonschema_rs.validate(
                answer["schema"] | {"components": document["components"]}, answer["example"]
            )


def test_the_docs_page_needs_no_other_host(api):
    links = re.findall(r'(?:src|href)="(.*?)"', api.get("/docs").text)
    assert links and all(link.startswith("/") and api.get(link).is_success for link in links)


def test_schemathesis_finds_no_fault(settings, tmp_path):
    tokens = {"ingest": INGEST_TOKEN, "admin": ADMIN_TOKEN}
    config = "".join(f'[auth.openapi.{name}]\nbearer = "{token}"\n' for name, token in tokens.items())
    (tmp_path / "schemathesis.toml").write_text(config)
    with Store(settings, timeout=60) as store, serving(settings) as api:
        wait_for(lambda: api.get("/readyz").is_success)
        store.put(YEAR_REPORT, examples.YEAR, "2024/global")
        store.put(REPORTED_UNTIL, now())
        counts = {"WorldCup": 90, "world": 9, "<b>": 2}
        Stream(store).publish({"global": counts, "search:global": counts})
        options = (
            f"--checks {CHECKS} --phases examples,coverage,fuzzing --max-examples 15 --seed 1 --no-color"
        )
        command = [sys.executable, "-m", "schemathesis.cli", "run", f"{api.base_url}/openapi.json"]
        done = subprocess.run([*command, *options.split()], cwd=tmp_path, capture_output=True, text=True)
    assert done.returncode == 0 and " passed" in done.stdout, done.stdout + done.stderr
