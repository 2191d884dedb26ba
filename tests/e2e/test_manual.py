"""The man pages and completions that the build makes from --help."""

import re
import shutil
import subprocess
import unittest
from pathlib import Path

from harness import SANITIZED, WHYLATE, Case

MANUAL = Path(WHYLATE).parents[1] / "manual"
COMPLETE = """. "$0"; COMP_WORDS=("$@"); COMP_CWORD=$(($# - 1)); _whylate; echo "${COMPREPLY[*]}"
"""


def squeezed(text):
    return re.sub(r"\s", "", text)


@unittest.skipIf(SANITIZED, "a sanitized build makes no manual")
class Manual(Case):
    def complete(self, line):
        words = ["whylate", *line.split(" ")]
        return subprocess.check_output(["bash", "-c", COMPLETE, MANUAL / "whylate.bash", *words],
                                       cwd=self.directory, text=True).split()

    def test_each_page_has_all_of_its_help(self):
        helps = re.split(r"^@ (.*)\n", (MANUAL / "help.txt").read_text(), flags=re.M)[1:]
        self.assertLessEqual({"ping", "trace", "sched run"}, set(helps[::2]))
        for command, text in zip(helps[::2], helps[1::2]):
            page = (MANUAL / f"man1/whylate-{command.replace(' ', '-')}.1").read_text()
            page = re.sub(r"^\.TP$|\\&|\\f[BIR]", "", page, flags=re.M)
            for escape, character in (r"\-", "-"), (r"\(aq", "'"), (r"\(mc", "µ"):
                page = page.replace(escape, character)
            for paragraph in text.replace("Usage:", "").replace("Examples:", "").split("\n\n"):
                self.assertIn(squeezed(paragraph).rstrip("."), squeezed(page))

    def test_bash_completes_commands_options_and_values(self):
        (self.directory / "run.wlat").touch()
        for line, expected in {
            "tr": ["trace"],
            "sched ": ["audit", "run", "compare"],
            "sched run --pol": ["--policy"],
            "ping --wait ": ["spin", "block"],
            "ping --stamps = t": ["trace"],
            "ping -n ": [],
            "ping --udp -o r": ["run.wlat"],
            "report --json ": ["run.wlat"],
            "trace -- cat r": ["run.wlat"],
        }.items():
            with self.subTest(line):
                self.assertEqual(self.complete(line), expected)

    def test_zsh_parses_its_completion(self):
        if shutil.which("zsh"):
            subprocess.run(["zsh", "-n", MANUAL / "_whylate"], check=True)
        else:
            self.skipTest("install zsh")
