"""Run the CUDA tests and benchmarks, with no network and no data, and write what they found as JSON.

python benchmarks/gpu_report.py --out report.json

`--device cpu` rehearses it on small models. A part that fails or runs out of time is reported, and the rest go on.
"""

import argparse
import json
import os
import signal
import subprocess
import sys
import tempfile
import time
from pathlib import Path
from typing import Any

import vocable

ROOT = Path(__file__).resolve().parents[1]


def parts(device: str) -> dict[str, tuple[int, str]]:
    """The seconds that each may take, and its arguments to Python."""
    throughput = f"benchmarks/throughput.py --json --device {device}"
    if device == "cpu":
        compared = alone = "--backbone small --clips 8"
    else:
        compared, alone = "--clips 32 --warmup 2 --steps 8", "--clips 180 --warmup 4 --steps 12"
    return {
        "tests": (170, f"-m pytest -q -p no:cacheprovider --tb=short tests/test_cuda.py --device {device}"),
        "mfu": (150, f"{throughput} {alone} --levels 8 --recipes compiled vocable"),
        "ardit": (240, f"benchmarks/ardit_size.py --device {device}{' --small' * (device == 'cpu')}"),
        "throughput": (250, f"{throughput} {compared} --recipes padded packed vocable"),
    }


def run(seconds: int, arguments: str) -> dict[str, Any]:
    began, offline = time.perf_counter(), os.environ | {"HF_HUB_OFFLINE": "1"}
    with tempfile.TemporaryFile("w+") as output:
        command = [sys.executable, *arguments.split()]
        process = subprocess.Popen(command, cwd=ROOT, env=offline, stdout=output, stderr=output, process_group=0)
        try:
            status = "passed" if process.wait(seconds) == 0 else "failed"
        except subprocess.TimeoutExpired:
            os.killpg(process.pid, signal.SIGKILL)
            status = "out of time"
        output.seek(0)
        lines = output.read().splitlines()
    return {
        "command": f"python {arguments}",
        "status": status,
        "seconds": round(time.perf_counter() - began),
        "results": [json.loads(line) for line in lines if line.startswith('{"')],
        "last_output": lines[-1:] if status == "passed" else lines[-200:],
    }


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.partition("\n")[0])
    parser.add_argument("--out", type=Path, required=True)
    parser.add_argument("--device", choices=["cuda", "cpu"], default="cuda")
    parser.add_argument("--only", nargs="+", choices=parts("cpu"), default=list(parts("cpu")))
    options, machine = parser.parse_args(), vocable.info()
    if not any(name.startswith(options.device) for name in machine["devices"]):
        parser.error("There is no CUDA device here. Rehearse with --device cpu.")
    results: dict[str, Any] = {}
    for name in options.only:
        results[name] = run(*parts(options.device)[name])
        print(f"{name}: {results[name]['status']} after {results[name]['seconds']} s", flush=True)
        options.out.write_text(json.dumps({"device": options.device, "machine": machine, "parts": results}, indent=1))
    sys.exit(any(result["status"] != "passed" for result in results.values()))


if __name__ == "__main__":
    main()
