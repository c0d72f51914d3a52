"""Runs `pinfold doctor --json`, and holds every report to what all of them promise."""

import json


class Report:
    def __init__(self, world, **options):
        done = world.pinfold("doctor", "--json", **options)
        assert done.stdout.startswith("{"), done.stdout
        self.text, report = done.stdout, json.loads(done.stdout)
        self.checks = {check["name"]: check for check in report["checks"]}
        self.failed = [name for name, check in self.checks.items() if not check["passed"]]
        assert list(self.checks) == ["setup", "confinement", "credentials", "hosts"]
        assert (done.returncode, report["passed"]) == (bool(self.failed), not self.failed)
        assert all(finding["fix"] for finding in self.about("", "warn", "fail"))

    def about(self, words, *levels):
        findings = (finding for check in self.checks.values() for finding in check["findings"])
        return [f for f in findings if words in f["message"] and f["level"] in levels]

    def flag(self, words):
        """The one warning or failure that has these words."""
        found = self.about(words, "warn", "fail")
        assert len(found) == 1, self.text
        return found[0]

    def flags(self, words):
        return bool(self.about(words, "warn", "fail"))
