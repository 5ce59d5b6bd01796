#!/usr/bin/env bash
# Installs Neovim, Helix, and the tmux that the tests see them through, under .tools.
set -euo pipefail
cd "$(dirname "$0")/.."
source scripts/conda-forge.sh

bin=.tools/terminal-editors/bin
[ -x $bin/nvim ] && [ -x $bin/hx ] && [ -x $bin/tmux ] || from_conda_forge terminal-editors nvim=0.12 helix=25.07 tmux
