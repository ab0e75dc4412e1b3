"""The results of a long run of tests, kept in a file so that the run can stop and go on."""

import json
from pathlib import Path


class Log(dict):
    """The latest record for each name. The file has a line of JSON for every record."""

    def __init__(self, path=None):
        self._path = path and Path(path)
        if self._path and self._path.exists():
            records = map(json.loads, self._path.read_text().splitlines())
            self.update((record["name"], record) for record in records)

    def add(self, name, status, reason="", **details):
        self[name] = {"name": name, "status": status, "reason": reason, **details}
        if self._path:
            with self._path.open("a") as file:
                print(json.dumps(self[name]), file=file)
