"""A real PostgreSQL, and the hub as a user starts it."""

import base64
import json
import os
import re
import shutil
import subprocess
import sys
import tempfile
import urllib.error
import urllib.request
from contextlib import closing, contextmanager
from pathlib import Path
from typing import NamedTuple

import pg8000.native

from daemon.brokers import free_port


def find_postgres():
    """The folder of the server's programs."""
    found = sorted(Path("/usr/lib/postgresql").glob("*/bin/initdb")) or [shutil.which("initdb")]
    return found[-1] and Path(found[-1]).parent


@contextmanager
def postgres_server(programs, durable=False):
    """Yields a function that empties its database, and returns its URL."""
    port = free_port()
    user = "nobody" if os.geteuid() == 0 else None  # it will not run as root
    with tempfile.TemporaryDirectory(prefix="postgres-") as folder:
        if user:
            shutil.chown(folder, user)

        def run(program, *arguments):
            command = [programs / program, "-D", "data", *arguments]
            subprocess.run(command, cwd=folder, user=user, check=True, stdout=subprocess.DEVNULL)

        def emptied():
            with closing(pg8000.native.Connection("hub", "127.0.0.1", "postgres", port)) as admin:
                admin.run("DROP SCHEMA public CASCADE; CREATE SCHEMA public")
            return f"postgresql://hub@127.0.0.1:{port}/postgres"

        run("initdb", "--no-sync", "--auth=trust", "--username=hub", "--encoding=UTF8", "--locale=C")
        # In a zone of its own, which must not show in any result.
        options = f"-h 127.0.0.1 -p {port} -k {folder} -c fsync={durable} -c timezone=Asia/Kathmandu"
        run("pg_ctl", "start", "--wait", "-l", "log", "-o", options)
        try:
            yield emptied
        finally:
            run("pg_ctl", "stop", "-m", "immediate")


class Answer(NamedTuple):
    status: int
    headers: dict
    body: bytes

    @property
    def text(self):
        return self.body.decode("utf-8-sig")


class Web:
    """Talks to a hub's pages and API."""

    def __init__(self, url):
        self.url = url

    def ask(self, path, method="GET", body=None, password=None, **headers):
        headers = {name.replace("_", "-"): value for name, value in headers.items()}
        if password is not None:
            headers["Authorization"] = "Basic " + base64.b64encode(f"me:{password}".encode()).decode()
        data = None if body is None else json.dumps(body).encode()
        request = urllib.request.Request(
            self.url + path, data, headers | {"Content-Type": "application/json"}, method=method
        )
        try:
            response = urllib.request.build_opener(urllib.request.ProxyHandler({})).open(request, timeout=600)
        except urllib.error.HTTPError as error:
            response = error
        with response:
            return Answer(response.status, response.headers, response.read())

    def get(self, path):
        answer = self.ask(path)
        assert answer.status == 200, answer.text
        return json.loads(answer.body) if answer.headers["Content-Type"] == "application/json" else answer

    def post(self, path, body=None):
        answer = self.ask(path, "POST", body, Origin=self.url)
        assert answer.status < 300, answer.text
        return json.loads(answer.body or "null")

    def totals(self):
        return {trap["trap"]: trap["totals"] for trap in self.get("/api/traps")}

    def review(self, catches, label, role=None):
        verdicts = [{"catch": catch["number"], "label": label, "role": role} for catch in catches]
        return self.post("/api/reviews", {"verdicts": verdicts})["review"]


class Started(Web):
    """A trapwatch command that serves a hub, once it has printed the address."""

    def __init__(self, *arguments, **options):
        command = [sys.executable, "-m", "trapwatch", *map(str, arguments), "--port", "0"]
        self.process = subprocess.Popen(command, stdout=subprocess.PIPE, text=True, **options)
        self.printed = ""
        while not (address := re.search(r"https?://[\d.:]+", self.printed)):
            line = self.process.stdout.readline()
            assert line, f"it ended early: {self.printed}"
            self.printed += line
        super().__init__(address[0])

    def __enter__(self):
        return self

    def __exit__(self, *_):
        with self.process:
            self.process.kill()
