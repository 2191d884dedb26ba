"""Runs the named tests, as in: python3 tests/e2e/run.py test_udp test_ping.Modes

Exits with 77, which ctest shows as a skip, if none could run.
"""

import os
import sys
import unittest


def main():
    result = unittest.main(module=None, verbosity=2, exit=False).result
    if result.skipped and "WHYLATE_SKIPS" in os.environ:
        with open(os.environ["WHYLATE_SKIPS"], "a") as skips:
            for test, reason in result.skipped:
                print(f"{test.id()} skipped: {reason}", file=skips)
    if not result.wasSuccessful():
        return 1
    return 77 if len(result.skipped) >= result.testsRun else 0


if __name__ == "__main__":
    sys.exit(main())
