#!/usr/bin/env bash
# Installs the real ncu and nsys under .tools, for the tests of binary reports. They need no GPU.
set -euo pipefail
cd "$(dirname "$0")/.."
source scripts/conda-forge.sh

if compgen -G ".tools/nsight/nsight-compute-2026.1*/ncu" >/dev/null; then
  exit 0
fi
if [ "$(uname -s)" != Linux ]; then
  echo "The tests of Nsight's reports run only on Linux, where conda-forge has both ncu and nsys." >&2
  exit 1
fi
from_conda_forge nsight nsight-compute=2026.1
