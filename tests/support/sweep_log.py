"""The results of a long run of tests, kept in a file so that the run can stop and go on."""

import json
from collections import Counter
from pathlib import Path


class Log(dict):
    """The latest record for each name. The file has a line of JSON for every record."""

    def __init__(self, path=None, afresh=()):
        self._path = path and Path(path)
        if self._path and self._path.exists():
            records = map(json.loads, self._path.read_text().splitlines())
            self.update((record["name"], record) for record in records)
        for name in afresh:
            self.pop(name, None)

    def add(self, name, status, reason="", **details):
        self[name] = {"name": name, "status": status, "reason": reason, **details}
        if self._path:
            with self._path.open("a") as file:
                print(json.dumps(self[name]), file=file)

    def counts(self):
        return Counter(record["status"] for record in self.values())

    def report(self):
        """Prints the counts, and returns whether any answer was wrong."""
        print(dict(self.counts()))
        return self.counts()["wrong"] > 0
