#!/usr/bin/env python3
"""ds-workbench with 100 hours and 100,000 lines: opening, saving during training, and memory.

The project is made of one MP3 of three hours, of the demo's synthetic speech. It is imported once,
and its rows are copied, so that 34 recordings point to it.
"""

import argparse
import json
import secrets
import shutil
import statistics
import subprocess
import tempfile
import time
from pathlib import Path
from typing import Any

import av
import numpy as np
import psutil
from playwright.sync_api import Page, sync_playwright
from processes import SCRIPTS
from workbench_kills import CHROMIUM, DEMO

from deepspeech_pt.audio.reading import load
from deepspeech_pt.corpus.manifests import read_rows
from deepspeech_pt.serving.lines import EditorLine
from deepspeech_pt.workbench.editing import add_lines
from deepspeech_pt.workbench.importing import run_import
from deepspeech_pt.workbench.project import Project

RATE, LINE_SECONDS, LINES, COPIES, CHECKED = 16000, 3.6, 3000, 34, 300


def main() -> None:
    argparse.ArgumentParser(description=__doc__).parse_args()
    with tempfile.TemporaryDirectory() as scratch, sync_playwright() as playwright:
        (folder := Path(scratch, "project")).mkdir()
        fill(Project(folder), Path(scratch, "long.mp3"))
        command = [SCRIPTS / "ds-workbench", folder, "--nobrowser", "--port", "0"]
        with psutil.Popen(command, stdout=subprocess.PIPE, text=True) as server:
            try:
                url = server.stdout.readline().split()[-1]
                browser = playwright.chromium.launch(
                    executable_path=shutil.which("chromium"), args=CHROMIUM
                )
                measure(browser.new_page(), url)
                status = Path(f"/proc/{server.pid}/status").read_text()
                peak = int(status.partition("VmHWM:")[2].split()[0]) / 1000
                print(f"The server's peak memory: {peak:.0f} MB")
            finally:
                server.terminate()


def fill(project: Project, file: Path) -> None:
    rows, size = list(read_rows(DEMO / "train.csv"))[:100], int(LINE_SECONDS * RATE)
    clips = [np.pad(clip := load(row.clip, RATE)[:size], (0, size - len(clip))) for row in rows]
    with av.open(file, "w") as output:
        stream = output.add_stream(
            "libmp3lame", RATE, layout="mono", options={"compression_level": "9"}
        )
        for number in range(LINES):
            frame = av.AudioFrame.from_ndarray(clips[number % 100][None], "flt", "mono")
            frame.sample_rate, frame.pts = RATE, number * size
            output.mux(stream.encode(frame))
        output.mux(stream.encode(None))
    project.insert("imports", path=str(file))
    started = time.process_time()
    run_import(project, project.one("SELECT * FROM imports"))
    print(f"Adding three hours of MP3: {time.process_time() - started:.0f} s of processor time")
    facts = {name: project.recording(1)[name] for name in ("path", "digest", "rate", "duration")}
    with project.transaction() as revision:
        project.run("DELETE FROM lines")
        for copy in range(1, COPIES + 1):
            if copy > 1:
                project.insert("recordings", name=f"{copy}.mp3", **facts)
                project.run("INSERT INTO peaks SELECT ?, peaks FROM peaks LIMIT 1", copy)
            lines = []
            for number in range(LINES):
                start, text = number * LINE_SECONDS, rows[number % 100].transcript
                words = [
                    (w, start + n / 3, start + n / 3 + 0.3, 0.6, True)
                    for n, w in enumerate(text.split())
                ]
                state = "checked" if copy == 1 and number < CHECKED else "draft"
                lines.append((EditorLine(start, start + 3.5, text, words, "", state), None))
            add_lines(project, copy, lines, revision)


def measure(page: Page, url: str) -> None:
    def api(path: str, body: object = None, method: str = "") -> Any:
        """Gives the answer, and the milliseconds that the page waited for it."""
        script = """async ([url, method, body]) => {
            const started = performance.now();
            const answer = await (await fetch(url, {method, body})).json();
            return [answer, performance.now() - started];
        }"""
        address = url.replace("?token=", "") + f"/api/{path}"
        return page.evaluate(
            script, [address, method or ("POST" if body else "GET"), body and json.dumps(body)]
        )

    page.set_default_timeout(120_000)
    opening = []
    for number in range(2, 7):
        page.goto("about:blank")
        page.goto(f"{url}#recording/{number}", wait_until="commit")
        ready = """() => document.activeElement.matches("textarea")
            && document.querySelector("audio").readyState >= 3 && performance.now()"""
        opening.append(page.wait_for_function(ready).json_value() / 1000)
    print(
        f"Opening three hours, until it can play: median {statistics.median(opening):.2f} s, "
        f"longest {max(opening):.2f} s"
    )
    find = {"query": "the", "replacement": "", "isWord": True, "hasCase": False}
    for path, body in [("recordings", None), ("queue", None), ("models", None), ("find", find)]:
        print(f"{path}: {api(path, body)[1]:.0f} ms")

    api("training", {"minutes": 10, "start": ""})
    while not api("status")[0]["training"].get("title", "").startswith("Learning"):
        assert api("models")[0]["models"][0]["state"] == "training"
        page.wait_for_timeout(2000)
    times = []
    for line in api("recordings/6")[0]["lines"][::15]:
        edit = {"id": secrets.token_hex(8), "lines": [line | {"text": "a b", "state": "checked"}]}
        answer, milliseconds = api("edits", edit)
        assert not answer["isRefused"]
        times.append(milliseconds)
        page.wait_for_timeout(100)
    assert api("status")[0]["training"]["title"].startswith("Learning")
    middle, high, top = np.percentile(times, [50, 95, 100])
    print(
        f"Saving {len(times)} edits during training: median {middle:.0f} ms, "
        f"95% in {high:.0f} ms, longest {top:.0f} ms"
    )
    api("training", method="DELETE")


if __name__ == "__main__":
    main()
