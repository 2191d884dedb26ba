"""A seeded recording of two services, whose names would be dangerous as anything but text."""

import subprocess
from pathlib import Path

from harness import WHYLATE, Case

NAME = "=1+1,</script><!--<img src=x onerror=alert(1)>\"'&amp; @data@"


class MixtureCase(Case):
    def mixture(self, count=4000, late_percent=2):
        """It begins at 2026-03-01T14:05:00Z, and has about 3,300 messages a second."""
        path = self.path()
        subprocess.run([Path(WHYLATE).with_name("bench_mixture"), str(count), str(late_percent),
                        NAME, path], check=True)
        return path
