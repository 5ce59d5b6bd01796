"""Where the tests find the checkout, their own data, and the material beside the checkout."""

from pathlib import Path

TESTS = Path(__file__).resolve().parents[1]
CHECKOUT = TESTS.parent
EXAMPLES = CHECKOUT / "examples"
FORMATS = TESTS / "formats"
SHARED = CHECKOUT.parent / "shared"  # other people's files; tests that need them are skipped where it is absent
