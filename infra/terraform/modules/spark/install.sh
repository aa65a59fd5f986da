#!/bin/bash
# Installs Upswell on an EMR node. Takes the S3 folder of one release.
set -euo pipefail

sudo dnf install -y --quiet python3.11
sudo aws s3 cp --recursive --only-show-errors "$1" /opt/upswell/release
sudo python3.11 -m venv /opt/upswell/venv
wheel=(/opt/upswell/release/*.whl)
sudo /opt/upswell/venv/bin/pip install --quiet "${wheel[0]}[spark,local]"
# The cluster brings its own Spark and Delta.
sudo /opt/upswell/venv/bin/pip uninstall --quiet --yes pyspark
sudo install -m 755 /opt/upswell/release/upswell-submit /usr/local/bin/upswell-submit
