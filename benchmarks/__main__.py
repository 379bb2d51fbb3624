"""Runs the named suites, or all of them, each as `python -m benchmarks.SUITE`."""

import subprocess
import sys

SUITES = ("queue", "faults", "overview", "limits", "cache", "search", "console", "interfaces")

if __name__ == "__main__":
    chosen = sys.argv[1:] or SUITES
    if unknown := set(chosen) - set(SUITES):
        sys.exit(f"no suite {', '.join(sorted(unknown))}; choose from {', '.join(SUITES)}")
    failed = [name for name in chosen if subprocess.call([sys.executable, "-m", f"benchmarks.{name}"])]
    sys.exit(f"failed: {', '.join(failed)}" if failed else 0)
