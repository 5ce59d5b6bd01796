#!/usr/bin/env bash
# Installs the real ncu and nsys under .tools, for the tests of binary reports. They need no GPU.
set -euo pipefail
cd "$(dirname "$0")/.."

if compgen -G ".tools/nsight/nsight-compute-2026.1*/ncu" >/dev/null; then
  exit 0
fi
if [ "$(uname -s)" != Linux ]; then
  echo "The tests of Nsight's reports run only on Linux, where conda-forge has both ncu and nsys." >&2
  exit 1
fi
conda=$(command -v micromamba || command -v mamba || command -v conda) || {
  echo "The profiler tests install Nsight Compute from conda-forge. Put micromamba, mamba or conda on PATH." >&2
  exit 1
}
"$conda" create --quiet --yes --prefix "$PWD/.tools/nsight" --override-channels --channel conda-forge nsight-compute=2026.1
