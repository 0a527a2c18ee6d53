"""Servers for tests: in this process through ASGI, and as real processes on loopback."""

import os
import re
import subprocess
import sys
import time
from contextlib import contextmanager

from fastapi.testclient import TestClient
from prometheus_client.parser import text_string_to_metric_families

from penchant.serve.folder import PrivateFolder
from penchant.serve.gate import Gate
from penchant.serve.options import Options
from penchant.serve.reloading import Reloader
from penchant.serve.watching import FileWatcher

TOKEN = "open-sesame"


class Site:
    """A server without a socket or threads: `look` does what its watchers do."""

    def __init__(self, folder, model, **options):
        self.model_file = folder / "shop.penchant"
        model.save(self.model_file)
        self.options, self.private = Options(str(self.model_file), **options), folder / "private"
        self.private.mkdir()
        self.watcher = FileWatcher(self.options, PrivateFolder(self.private))
        self.reloader = Reloader(self.options, self.private)
        self.app = Gate(self.reloader)
        headers = {"Authorization": f"Bearer {self.options.token}"} if self.options.token else {}
        self.client = TestClient(self.app, "http://localhost", headers=headers)

    def look(self):
        for watcher in (self.watcher, self.watcher, self.reloader):
            watcher.check()
        self.reloader.catch_up()

    def get(self, path, **query):
        return self.client.get(path, params=query).raise_for_status().json()

    def post(self, path, **body):
        return self.client.post(path, json=body).raise_for_status().json()


@contextmanager
def serving(folder, *words, token=""):
    """`penchant serve` on a free port of loopback. Its temporary files go in `folder`."""
    command = [sys.executable, "-m", "penchant", "serve", *map(str, words), "--port", "0"]
    environment = os.environ | {"PENCHANT_TOKEN": token, "TMPDIR": str(folder)}
    with subprocess.Popen(command, env=environment, stderr=subprocess.PIPE, text=True) as process:
        try:
            said = ""
            while not (address := re.search(r"^Serving .* at (http://\S+)/", said, re.MULTILINE)):
                said += (line := process.stderr.readline())
                assert line, said
            process.url = address[1]
            yield process
        finally:
            process.terminate()


def pairs(answer):
    return [(entry["item"], entry["score"]) for entry in answer["items"]]


def ids(answer):
    return [entry["item"] for entry in answer["items"]]


def metric(text, name, **labels):
    samples = (sample for family in text_string_to_metric_families(text) for sample in family.samples)
    return sum(sample.value for sample in samples if sample.name == name and labels.items() <= sample.labels.items())


def eventually(holds):
    deadline = time.monotonic() + 90
    while not holds():
        assert time.monotonic() < deadline
        time.sleep(0.02)
