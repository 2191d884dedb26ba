"""The program in tests/library, which uses libwhylate."""

import re
from pathlib import Path

from harness import WHYLATE, Case

BUILD = Path(WHYLATE).resolve().parents[1]
USER = BUILD / "tests/library/library_user"


class LibraryCase(Case):
    def start_user(self, use, binary=USER, prefix=(), **settings):
        """The settings are environment variables, without WHYLATE_."""
        env = {f"WHYLATE_{name.upper()}": str(value) for name, value in settings.items()}
        return self.start(use, binary=binary, prefix=prefix, env=env)

    def user(self, use, **options):
        """Runs it to the end. Neither it nor the library may print."""
        user = self.start_user(use, **options).finish()
        # In a forked child, the leak checker remarks on the parent's other threads.
        self.assertEqual(user.out + re.sub(r"==\d+==Running thread .*\n", "", user.err), "")
        return user

    def recorded(self, use, **options):
        recording = self.path()
        self.user(use, output=recording, **options)
        return recording


def counts(summary):
    return {service["name"]: service["messages"] for service in summary["services"]}
