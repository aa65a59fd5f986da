"""An S3 store on loopback: SeaweedFS, from conda-forge."""

import json
import secrets
import shutil
import subprocess
import sys
from pathlib import Path

from pyarrow import fs

from tests.support.services.servers import Processes
from upswell.local.services.ports import LOOPBACK, Ports, is_listening
from upswell.local.supervision.processes import Service

BUCKET, REGION = "upswell", "us-east-1"
# With all of these named, no S3 client looks for anything at another address.
CREDENTIALS = {
    "AWS_ACCESS_KEY_ID": "upswell",
    "AWS_SECRET_ACCESS_KEY": secrets.token_hex(20),
    "AWS_REGION": REGION,
    "AWS_EC2_METADATA_DISABLED": "true",
}


def seaweedfs(cache: Path) -> Path:
    program = cache / "seaweedfs" / "bin" / "weed"
    if not program.exists():
        if not shutil.which("micromamba"):
            sys.exit("Install micromamba, which fetches SeaweedFS.")
        install = ["micromamba", "create", "--quiet", "--yes", "--channel", "conda-forge", "seaweedfs"]
        subprocess.run([*install, "--prefix", cache / "seaweedfs"], check=True)
    return program


def start_bucket(processes: Processes, cache: Path, ports: Ports) -> dict[str, str]:
    """Needs `CREDENTIALS` in the environment. Returns the settings that reach the bucket."""
    folder = processes.home / "s3"
    folder.mkdir()
    key = {"accessKey": CREDENTIALS["AWS_ACCESS_KEY_ID"], "secretKey": CREDENTIALS["AWS_SECRET_ACCESS_KEY"]}
    identity = {"name": "upswell", "credentials": [key], "actions": ["Admin", "Read", "Write", "List"]}
    (folder / "users.json").write_text(json.dumps({"identities": [identity]}))
    parts = ("master", "volume", "filer", "s3")
    port = {f"{part}.{name}": ports.choose() for part in parts for name in ("port", "port.grpc")}
    command = [
        *(str(seaweedfs(cache)), "server", "-dir=.", f"-ip={LOOPBACK}", f"-ip.bind={LOOPBACK}"),
        *("-master.telemetry=false", "-master.volumeSizeLimitMB=256", "-volume.max=32"),
        *("-s3", "-s3.config=users.json", "-s3.port.iceberg=0"),
        *("-s3.localSocket=s3.sock", "-filer.localSocket=filer.sock"),
        *(f"-{name}={number}" for name, number in port.items()),
    ]
    processes.start(Service("s3", command, lambda: is_listening(port["s3.port"]), folder=folder))
    endpoint = f"http://{LOOPBACK}:{port['s3.port']}"
    fs.S3FileSystem(endpoint_override=endpoint, region=REGION, allow_bucket_creation=True).create_dir(BUCKET)
    return {"data_url": f"s3://{BUCKET}/data", "s3_endpoint": endpoint}
