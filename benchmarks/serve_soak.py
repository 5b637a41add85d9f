"""Keep a server busy with many clients, some of them rude, and compare each reply with its solo run.

python benchmarks/serve_soak.py MODEL [--voice FOLDER] [--clients 32] [--minutes 10] [--precision fp32]
"""

import argparse
import os
import random
import re
import statistics
import subprocess
import sys
import tempfile
import time
from collections import Counter
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor, wait
from contextlib import contextmanager
from dataclasses import dataclass, field
from itertools import cycle, islice
from pathlib import Path
from typing import Any

import httpx2
import numpy as np
import psutil

from vocable.pipelines.demo import _sentences

SPEECH = "/v1/audio/speech"
KINDS = {"streamed": 5, "whole": 3, "hung up": 1, "bad input": 1}  # and how often each is drawn
WAV_HEADER = 44
MEMORY_READINGS = 10
BAD_INPUT: list[dict[str, Any]] = [
    {"content": b"{"},
    {"json": {"input": " "}},
    {"json": {"input": "word " * 1000}},
    {"json": {"input": "Mary.", "voice": "no such voice"}},
    {"json": {"input": "Mary.", "temperature": -1}},
    {"data": {"input": "Mary."}, "files": {"voice": b"no sound"}},
    {"content": bytes(2**20 + 1)},
]

Case = tuple[dict[str, Any], np.ndarray]  # a request, and the samples of its solo run


@dataclass
class Tally:
    kinds: Counter[str] = field(default_factory=Counter)
    errors: Counter[str] = field(default_factory=Counter)
    differences: list[float] = field(default_factory=list)  # of each reply, and infinite if its length is another


@contextmanager
def server(options: argparse.Namespace, log: Path) -> Iterator[tuple[str, subprocess.Popen[bytes]]]:
    command = [sys.executable, "-m", "vocable", "serve", options.model, "--port", "0", "--precision", options.precision]
    command += ["--queue", str(2 * options.clients), *(["--voice", options.voice] if options.voice else [])]
    with log.open("wb") as errors:
        process = subprocess.Popen(command, stderr=errors, env=os.environ | {"VOCABLE_API_KEY": ""})
    try:
        while not (found := re.search(r"Serving .* at (http://\S+)\n", log.read_text())):
            if process.poll() is not None:
                sys.exit(log.read_text())
            time.sleep(0.2)
        yield found[1], process
    finally:
        process.terminate()
        try:
            process.wait(120)
        except subprocess.TimeoutExpired:
            process.kill()


def speak(http: httpx2.Client, request: dict[str, Any], streamed: bool) -> tuple[np.ndarray, float]:
    """A reply's 16-bit samples, and the seconds until the first of them."""
    data, first, start = bytearray(), 0.0, time.perf_counter()
    with http.stream("POST", SPEECH, json=request | {"stream": streamed}) as response:
        if response.is_error:
            raise httpx2.HTTPError(f"{response.status_code} {response.read().decode()}")
        for chunk in response.iter_bytes():
            data += chunk
            if not first and len(data) > WAV_HEADER:
                first = time.perf_counter() - start
    return np.frombuffer(data[WAV_HEADER:], "<i2"), first


def hang_up(http: httpx2.Client, request: dict[str, Any], early: bool) -> None:
    """Leave after the first sound, or if `early` without waiting for it."""
    timeout = httpx2.Timeout(600, read=0.02 if early else 600)
    try:
        with http.stream("POST", SPEECH, json=request | {"stream": True}, timeout=timeout) as response:
            next(response.raise_for_status().iter_bytes())
    except httpx2.ReadTimeout:
        if not early:
            raise


def visit(url: str, cases: list[Case], number: int, deadline: float) -> Tally:
    """One client's requests, one after another."""
    rng, tally = random.Random(number), Tally()
    with connect(url) as http:
        while time.monotonic() < deadline:
            (kind,), (request, solo) = rng.choices([*KINDS], [*KINDS.values()]), rng.choice(cases)
            tally.kinds[kind] += 1
            try:
                if kind == "hung up":
                    hang_up(http, request, early=rng.random() < 0.5)
                elif kind == "bad input":
                    if (status := http.post(SPEECH, **rng.choice(BAD_INPUT)).status_code) not in (400, 413):
                        raise httpx2.HTTPError(f"status {status}")
                else:
                    samples, _ = speak(http, request, streamed=kind == "streamed")
                    same_length = len(samples) == len(solo)
                    tally.differences.append(np.abs(samples - solo.astype(float)).max() if same_length else np.inf)
            except httpx2.HTTPError as error:
                tally.errors[f"{kind}: {error!r}"] += 1
    return tally


def connect(url: str) -> httpx2.Client:
    return httpx2.Client(base_url=url, timeout=600, trust_env=False)


def solo_runs(http: httpx2.Client, count: int) -> list[Case]:
    voices = http.get("/v1/models").json()["data"][0]["voices"]
    requests = [
        {"input": text, "voice": voice, "seed": seed, "response_format": "wav"}
        for seed, (text, voice) in enumerate(islice(zip(_sentences(1), cycle(voices)), count))
    ]
    sounds, firsts = zip(*(speak(http, request, streamed=True) for request in requests), strict=True)
    print(f"solo: {count} sentences in {min(count, len(voices))} voices")
    print(f"first audio, solo: median {1000 * statistics.median(firsts):.0f} ms, slowest {1000 * max(firsts):.0f} ms")
    return list(zip(requests, sounds, strict=True))


def crowd(url: str, cases: list[Case], clients: int, seconds: float, memory: psutil.Process) -> Tally:
    start, total = time.monotonic(), Tally()
    with ThreadPoolExecutor(clients) as pool:
        visits = [pool.submit(visit, url, cases, number, start + seconds) for number in range(clients)]
        for reading in range(MEMORY_READINGS + 1):
            wait(visits, max(0, start + seconds * reading / MEMORY_READINGS - time.monotonic()))
            print(f"memory at {time.monotonic() - start:4.0f} s: {memory.memory_info().rss / 1e6:.0f} MB", flush=True)
        for tally in (each.result() for each in visits):
            total.kinds += tally.kinds
            total.errors += tally.errors
            total.differences += tally.differences
    return total


def report(tally: Tally) -> None:
    print("requests:", ", ".join(f"{tally.kinds[kind]} {kind}" for kind in KINDS))
    print(f"server errors: {tally.errors.total()}", *(f"{n} x {text}" for text, n in tally.errors.items()), sep="\n  ")
    comparable = [each for each in tally.differences if each < np.inf]
    print(f"identical to the solo run: {comparable.count(0)} of {len(tally.differences)} replies")
    print(f"of another length: {len(tally.differences) - len(comparable)}")
    print(f"largest sample difference in the rest: {max(comparable, default=0):.0f} in 32,768")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.partition("\n")[0])
    parser.add_argument("model", help="one that can speak the demo's sentences")
    parser.add_argument("--voice", help="a folder of voices")
    parser.add_argument("--clients", type=int, default=32)
    parser.add_argument("--minutes", type=float, default=10)
    parser.add_argument("--precision", default="fp32")
    parser.add_argument("--sentences", type=int, default=48, help="each with its own seed, and the voices in turn")
    options = parser.parse_args()
    with tempfile.TemporaryDirectory() as folder:
        with server(options, log := Path(folder) / "log") as (url, process), connect(url) as http:
            cases = solo_runs(http, options.sentences)
            tally = crowd(url, cases, options.clients, 60 * options.minutes, psutil.Process(process.pid))
            report(tally)
            time.sleep(2)  # for the last hang-up to reach the worker
            print("afterwards:", http.get("/health").json())
        # A failure after its client has left shows only here.
        logged = log.read_text()
    print(f"tracebacks in the server's log: {logged.count('Traceback')}; exit status after SIGTERM: {process.poll()}")
    if tally.errors or "Traceback" in logged or process.poll() != 0:
        sys.exit(logged[-4000:])


if __name__ == "__main__":
    main()
