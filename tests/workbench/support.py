"""A project without a server, and a real ds-workbench on a free port."""

import json
import secrets
import subprocess
import time
from contextlib import contextmanager
from http.client import HTTPConnection
from urllib.parse import quote, urlsplit

from deepspeech_pt.workbench.editing import LineChange, apply_edit, shown
from deepspeech_pt.workbench.importing import UPLOADS, run_import
from tests.support import SCRIPTS


def add(project, source=None, options=None, **files):
    """Imports a path, or files as if uploaded. Gives the import's row."""
    if not source:
        (source := project.folder / UPLOADS / secrets.token_hex(4)).mkdir(parents=True)
        for name, content in files.items():
            (source / name).write_bytes(content.encode() if isinstance(content, str) else content)
    sql = "REPLACE INTO imports (path, options) VALUES (?, ?)"
    number = project.run(sql, project.stored_path(source), json.dumps(options or {})).lastrowid
    run_import(project, project.one("SELECT * FROM imports WHERE id = ?", number))
    return project.one("SELECT * FROM imports WHERE id = ?", number)


def stored(project, *columns):
    rows = project.run("SELECT * FROM live ORDER BY recording, start").fetchall()
    return [tuple(row[name] for name in columns) for row in rows] if columns else rows


def lines(project):
    return list(map(shown, stored(project)))


def edit(project, *changed, id=None):
    return apply_edit(project, id or secrets.token_hex(4), list(map(LineChange.parse, changed)))


def until(condition):
    deadline = time.monotonic() + 150
    while not (found := condition()):
        assert time.monotonic() < deadline, f"line {condition.__code__.co_firstlineno} never held"
        time.sleep(0.1)
    return found


class Bench:
    def __init__(self, process):
        self.process, self.url = process, process.stdout.readline().split()[-1]
        address = urlsplit(self.url)
        self.port, self.token = address.port, address.query.removeprefix("token=")

    def request(self, method, path, body=None, **headers):
        """A path without a leading slash is one of the page's calls."""
        connection = HTTPConnection("127.0.0.1", self.port, timeout=60)
        path = path if path.startswith("/") else f"/{self.token}/api/{path}"
        body = json.dumps(body) if isinstance(body, dict) else body
        connection.request(method, path, body, {n.replace("_", "-"): v for n, v in headers.items()})
        response = connection.getresponse()
        response.content = response.read()
        connection.close()
        return response

    def api(self, path, body=None, method=None):
        response = self.request(method or ("POST" if body else "GET"), path, body)
        assert response.status == 200, response.content
        return json.loads(response.content)

    def upload(self, name, content):
        self.api(f"uploads/{(batch := secrets.token_hex(4))}?name={quote(name)}", content, "PUT")
        self.api("imports", {"batch": batch})
        until(lambda: all(job["state"] != "waiting" for job in self.api("recordings")["imports"]))
        return self.api("recordings")["recordings"][0]


@contextmanager
def running(folder, port=0):
    """It must end well on SIGTERM, and never print a traceback."""
    command = [SCRIPTS / "ds-workbench", folder, "--nobrowser", "--port", str(port)]
    with (
        (log := folder.with_suffix(".log")).open("a") as errors,
        subprocess.Popen(command, stdout=subprocess.PIPE, stderr=errors, text=True) as process,
    ):
        try:
            yield Bench(process)
            process.terminate()
            process.wait(60)
        finally:
            process.kill()
    assert "Traceback" not in log.read_text("utf-8"), log.read_text("utf-8")
