"""The real ncu and nsys, which scripts/install-nsight.sh installs. Without them a test fails and is not skipped."""

from rigs.paths import CHECKOUT

_TOOLS = CHECKOUT / ".tools" / "nsight"


def _installed(pattern):
    found = sorted(_TOOLS.glob(f"nsight-compute-*/{pattern}"))
    if not found:
        raise FileNotFoundError(f"There is no {pattern} under {_TOOLS}. Run scripts/install-nsight.sh.")
    return found[-1]


def ncu():
    return _installed("ncu")


def nsys():
    return _installed("host/target-linux-*/nsys")


def sample(name):
    """One of the reports that come with ncu."""
    return _installed(f"extras/samples/*/{name}.ncu-rep")
