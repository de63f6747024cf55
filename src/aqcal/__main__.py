"""``python -m aqcal``."""

from aqcal.cli import run

if __name__ == "__main__":
    raise SystemExit(run())
