#!/usr/bin/env bash
# Installs under .tools the Pythons of the packaging tests: the worker's oldest, and the daemon's oldest and newest.
set -euo pipefail
cd "$(dirname "$0")/.."
source scripts/conda-forge.sh

for version in 3.9 3.10 3.13; do
  [ -x ".tools/python$version/bin/python" ] || from_conda_forge "python$version" "python=$version"
done
