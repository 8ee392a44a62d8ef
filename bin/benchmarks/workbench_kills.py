#!/usr/bin/env python3
"""Kills ds-workbench at random, while Chromium types and uploads and a model is trained.

In every fifth round its writes first fail, as on a full disk. After each kill, the database as it
lies on the disk must hold every edit that the page has shown as saved. Linux only.
"""

import argparse
import io
import json
import random
import shutil
import sqlite3
import subprocess
import tempfile
import threading
import time
from collections.abc import Callable
from contextlib import closing, suppress
from pathlib import Path
from typing import Any
from urllib.parse import urlsplit

import numpy as np
import psutil
import soundfile
from playwright.sync_api import Page, sync_playwright
from processes import SCRIPTS

DEMO = Path(__file__).resolve().parents[2] / "data" / "demo"
CHROMIUM = ["--no-proxy-server", "--host-resolver-rules=MAP * ~NOTFOUND, EXCLUDE 127.0.0.1"]
_UPLOAD = """async ([name, content]) => {
    const { upload } = await import(document.scripts[0].src.replace("main", "uploads"));
    upload([new File([Uint8Array.from(content, (c) => c.charCodeAt())], name)]);
}"""


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--kills", type=int, default=50)
    parser.add_argument("--minutes", type=float, default=3, help="of a training; 0 for none")
    flags = parser.parse_args()
    with tempfile.TemporaryDirectory() as scratch, sync_playwright() as playwright:
        browser = playwright.chromium.launch(
            executable_path=shutil.which("chromium"), args=CHROMIUM
        )
        trial = Trial(Path(scratch), browser.new_page(), flags.minutes)
        try:
            trial.run(flags.kills)
        finally:
            trial.kill(with_workers=True)


class Trial:
    def __init__(self, scratch: Path, page: Page, minutes: float) -> None:
        self.scratch, self.page, self.minutes = scratch, page, minutes
        self.folder, self.chance, self.port = scratch / "project", random.Random(0), 0
        self.typed: list[tuple[str, str]] = []  # a line and its text
        self.shown_as_saved = self.failed_writes = 0
        self.uploads: dict[str, bytes] = {}
        self.stages: list[str] = []
        page.set_default_timeout(120_000)
        self.start()

    def start(self) -> None:
        command = [SCRIPTS / "ds-workbench", self.folder, "--nobrowser", "--port", str(self.port)]
        self.server = psutil.Popen(
            command, stdout=subprocess.PIPE, stderr=subprocess.PIPE, text=True
        )
        self.url = self.server.stdout.readline().split()[-1]
        self.port = urlsplit(self.url).port
        threading.Thread(target=self.server.stderr.read, daemon=True).start()

    def api(self, path: str, body: object = None) -> Any:
        url = self.url.replace("?token=", "") + f"/api/{path}"
        return self.page.request.fetch(url, method="POST" if body else "GET", data=body).json()

    def processes(self) -> list[psutil.Process]:
        with suppress(psutil.NoSuchProcess):
            return [self.server, *self.server.children(recursive=True)]
        return []

    def kill(self, with_workers: bool) -> None:
        for process in self.processes()[: None if with_workers else 1]:
            with suppress(psutil.NoSuchProcess):
                process.kill()

    def run(self, kills: int) -> None:
        self.page.goto(self.url)
        self.upload(30)
        self.wait(lambda: self.api("recordings")["total"])
        if self.minutes:
            self.api("imports", {"path": str(DEMO)})
            self.wait(lambda: not self.api("recordings")["imports"])
        self.page.goto(f"{self.url}#recording/1")
        for number in range(kills):
            if self.minutes:  # refused while one is in hand
                self.api("training", {"minutes": self.minutes, "start": ""})
            self.upload(self.chance.randint(1, 8))
            # Some rounds are long enough for a trainer to get to its steps and checkpoints.
            is_long = self.minutes and number % 4 == 3
            self.work(self.chance.uniform(0, 60 if is_long else 2))
            self.stages.append(self.api("status")["training"].get("title", "none").split(":")[0])
            if number % 5 == 1:
                self.fill_disk()
            threading.Timer(self.chance.uniform(0, 0.8), self.kill, [number % 2]).start()
            while self.server.poll() is None:
                self.work(0.05)
            self.check_disk(self.typed[: self.shown_as_saved])
            self.type()
            self.start()
        self.finish(kills)

    def fill_disk(self) -> None:
        for process in self.processes():
            with suppress(psutil.NoSuchProcess):
                process.rlimit(psutil.RLIMIT_FSIZE, (0, psutil.RLIM_INFINITY))
        self.upload(1)
        self.type()
        self.page.get_by_text("cannot be written to").first.wait_for()
        assert self.page.text_content("#saved") != "Saved"
        self.failed_writes += 1
        if self.failed_writes % 2 == 0:  # room is made, and it goes on without a new start
            for process in self.processes():
                with suppress(psutil.NoSuchProcess):
                    process.rlimit(psutil.RLIMIT_FSIZE, (psutil.RLIM_INFINITY,) * 2)
            self.wait(lambda: self.page.text_content("#saved") == "Saved")

    def work(self, seconds: float) -> None:
        end = time.monotonic() + seconds
        while time.monotonic() < end:
            if self.page.text_content("#saved") == "Saved":
                self.shown_as_saved = len(self.typed)
                self.type()
            self.page.wait_for_timeout(self.chance.uniform(0, 200))

    def type(self) -> None:
        item = self.page.locator(".line").nth(self.chance.randrange(15))
        item.locator("textarea").fill(text := f"edit {len(self.typed)}")
        self.typed.append((item.get_attribute("data-id") or "", text))

    def upload(self, count: int) -> None:
        clips = self.chance.sample(sorted(DEMO.glob("clips/*")), count)
        parts = (np.r_[soundfile.read(clip)[0], np.zeros(16000)] for clip in clips)
        gain = self.chance.uniform(0.5, 0.9)
        soundfile.write(file := io.BytesIO(), gain * np.concatenate([*parts]), 16000, format="FLAC")
        self.uploads[name := f"{len(self.uploads)}.flac"] = file.getvalue()
        self.page.evaluate(_UPLOAD, [name, file.getvalue().decode("latin-1")])

    def check_disk(self, saved: list[tuple[str, str]]) -> None:
        """On a copy, so that the next start has to do its own recovery."""
        with tempfile.TemporaryDirectory(dir=self.scratch) as copy:
            for name in ("project.sqlite-wal", "project.sqlite"):
                with suppress(FileNotFoundError):
                    shutil.copy(self.folder / name, copy)
            with closing(sqlite3.connect(Path(copy, "project.sqlite"))) as database:
                assert database.execute("PRAGMA integrity_check").fetchall() == [("ok",)]
                now = dict(database.execute("SELECT id, text FROM lines"))
        for line, text in dict(saved).items():
            assert now[line] == text or (line, now[line]) in self.typed[len(saved) :], (line, text)

    def finish(self, kills: int) -> None:
        def names() -> list[str]:
            found = self.api("recordings?name=.flac&count=9999")["recordings"]
            return sorted(recording["name"] for recording in found)

        self.wait(lambda: self.page.text_content("#saved") == "Saved")
        self.wait(lambda: names() == sorted(self.uploads))
        self.check_disk(self.typed)
        files = [file for file in self.folder.glob("recordings/*/*") if file.name[0] != "."]
        assert {file.name: file.read_bytes() for file in files} == self.uploads
        if self.minutes:
            self.api("training", {"minutes": self.minutes, "start": ""})
            self.wait(lambda: self.api("models")["models"][0]["state"] != "training")
            models = self.api("models")["models"]
            print("Trainings:", json.dumps([(each["state"], each["message"]) for each in models]))
            assert models[0]["state"] == "ready"
        stages = {stage: self.stages.count(stage) for stage in self.stages}
        print(
            f"{kills} kills, {self.failed_writes} after failed writes. None of {len(self.typed):,} "
            f"edits and {len(self.uploads)} uploads was lost. The trainer was at: {stages}"
        )

    def wait(self, condition: Callable[[], object]) -> None:
        deadline = time.monotonic() + 120 + 180 * self.minutes
        while not condition():
            assert time.monotonic() < deadline
            self.page.wait_for_timeout(200)


if __name__ == "__main__":
    main()
