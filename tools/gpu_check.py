"""Run the GPU tests and benchmarks in under eight minutes, going on past any failure, and write the results as JSON.

    python tools/gpu_check.py [--out gpu-check.json] [--data PHOTOS] [--only NAME ...]

It works from a checkout without installing cgfast. Missing packages are named first.
"""

import argparse
import contextlib
import json
import os
import signal
import subprocess
import sys
import time
from importlib.util import find_spec
from pathlib import Path
from typing import Any

ROOT = Path(__file__).resolve().parents[1]
BUDGET_S = 460
NEEDED = ("kornia", "numba", "psutil", "pytest", "safetensors", "simplejpeg", "torchvision", "triton", "xxhash")


def steps(data: list[str]) -> dict[str, tuple[int, list[str]]]:
    """Each step's time limit in seconds, and its arguments to Python. The most telling come first."""
    tests = ["-m", "pytest", "-q", "-m", "gpu", "--tb=short", "--continue-on-collection-errors"]
    bench = ["-m", "cgfast", "bench", "--json", "--device", "cuda", *data]
    return {
        "kernel tests": (
            70,
            [*tests, "tests/manipulations/test_backends.py", "tests/manipulations/test_distortions.py"],
        ),
        "manipulations": (50, [*bench, "manipulations", "--batch-size", "1024", "--rounds", "1", "--seconds", "0.2"]),
        "loader tests": (40, [*tests, "tests/loading/test_loader.py"]),
        "train": (150, [*bench, "train", "--rounds", "1"]),
        "trainer tests": (150, [*tests, "tests/train", "tests/evaluation/test_detector.py"]),
        "train against baselines": (150, ["-m", "benchmarks.train", "--device", "cuda", "--rounds", "1", *data]),
        "loader": (60, [*bench, "loader", "--rounds", "1"]),
    }


def run_step(arguments: list[str], limit_s: float) -> dict[str, Any]:
    started = time.monotonic()
    pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE}
    process = subprocess.Popen([sys.executable, *arguments], cwd=ROOT, text=True, start_new_session=True, **pipes)
    try:
        out, err = process.communicate(timeout=limit_s)
        status = "failed" if process.returncode else "passed"
    except subprocess.TimeoutExpired:
        os.killpg(process.pid, signal.SIGINT)  # so that pytest prints the failures that it has
        with contextlib.suppress(subprocess.TimeoutExpired):
            process.communicate(timeout=5)
        with contextlib.suppress(ProcessLookupError):
            os.killpg(process.pid, signal.SIGKILL)
        (out, err), status = process.communicate(), "timed out"
    result: dict[str, Any] = {"status": status, "seconds": round(time.monotonic() - started, 1)}
    with contextlib.suppress(ValueError):
        return result | {"results": json.loads(out)}
    if status == "passed" and " passed" not in out:
        result["status"] = "skipped"
    return result | {"output": (out + err)[-6000:]}


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--out", type=Path, default=Path("gpu-check.json"))
    parser.add_argument("--data", type=Path, help="real photos; default: generated images")
    parser.add_argument("--only", nargs="+", choices=list(steps([])), help="run just these steps")
    args = parser.parse_args()
    deadline, results = time.monotonic() + BUDGET_S, {}
    if missing := [name for name in NEEDED if not find_spec(name)]:
        results["packages"] = {"status": "missing", "names": missing}
        print(f"missing: {', '.join(missing)}; the steps that need them will fail or leave things out", flush=True)
    for name, (limit_s, arguments) in steps(["--data", str(args.data.resolve())] if args.data else []).items():
        if name in (args.only or [name]):
            left_s = deadline - time.monotonic()
            results[name] = (
                run_step(arguments, left_s if args.only else min(limit_s, left_s))
                if left_s > 5
                else {"status": "no time"}
            )
            print(f"{name}: {results[name]['status']}", flush=True)
            args.out.write_text(json.dumps(results, indent=2) + "\n")
    return int(any(result["status"] != "passed" for result in results.values()))


if __name__ == "__main__":
    sys.exit(main())
