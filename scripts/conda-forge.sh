# Sourced by the install scripts, from the checkout's root.

# from_conda_forge FOLDER PACKAGE...  installs the packages in .tools/FOLDER
from_conda_forge() {
  local folder=$1 conda
  shift
  conda=$(command -v micromamba || command -v mamba || command -v conda) || {
    echo "The tests install $* from conda-forge. Put micromamba, mamba or conda on PATH." >&2
    exit 1
  }
  "$conda" create --quiet --yes --prefix "$PWD/.tools/$folder" --override-channels --channel conda-forge "$@"
}
