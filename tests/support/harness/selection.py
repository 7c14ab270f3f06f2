"""What the plain run leaves to `scripts/test --full`.

A test belongs to the full run if it has the marker `full`, or as soon as it asks the harness for something
that a fresh machine lacks or that is slow to get. So no list of such tests has to be kept.
"""

# Set by the plugin. The demo and the benchmarks never restrict themselves.
is_plain = False


class NeedsFullRun(Exception):
    """Ends a test in the plain run, which then counts it as deselected."""


def full_only() -> None:
    if is_plain:
        raise NeedsFullRun


def count(plain: int, full: int) -> int:
    """How often a stress test repeats."""
    return plain if is_plain else full
