#!/usr/bin/env bash
# Installs what the editor tests drive: VS Code (code-server) under .tools, and Chromium.
set -euo pipefail
cd "$(dirname "$0")/.."
source scripts/conda-forge.sh

if [ ! -f .tools/code-server/share/code-server/out/node/entry.js ]; then
  from_conda_forge code-server code-server=4.114.0
fi

if [ -z "${CHROMIUM:-}" ] && ! { command -v chromium || command -v chromium-browser || command -v google-chrome; } >/dev/null; then
  command -v apt-get >/dev/null || {
    echo "The editor tests need Chromium or Chrome. Install one, or name it in CHROMIUM." >&2
    exit 1
  }
  as_root=$([ "$(id -u)" = 0 ] || echo sudo)
  $as_root apt-get update -qq
  $as_root apt-get install -y -qq --no-install-recommends chromium fonts-dejavu-core
fi
