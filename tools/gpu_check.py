"""Run the GPU tests and benchmarks within ten minutes, the most telling first, going on past any failure.

    python tools/gpu_check.py [--out gpu-check.json] [--data PHOTOS] [--only NAME ...]

It works from a checkout, with no network: wheels and images come from the folder that tools/gpu_pack.py wrote. After
each step it writes --out and, beside it, a .md file with tables for docs/results.md. With --only, the other steps in
--out are kept. Under the stand-in driver it rehearses at toy sizes, and its rates mean nothing.
"""

import argparse
import contextlib
import json
import os
import signal
import subprocess
import sys
import tempfile
import time
from importlib.util import find_spec
from pathlib import Path
from typing import Any, NamedTuple

ROOT = Path(__file__).resolve().parents[1]
BUDGET_S = 570
GRACE_S = 5  # for a step that is out of time to print what it has
LEAST_S = 5
REHEARSING = "CUDA_STAND_IN" in os.environ

Result = dict[str, Any]


class Step(NamedTuple):
    share: int
    """Of the time; about its seconds on a large GPU. What it leaves goes to the later steps."""
    arguments: list[str]
    """For Python."""


def steps(pack: Path, own_photos: Path | None = None) -> dict[str, Step]:
    tests = ["-m", "pytest", "-q", "-m", "gpu", "--full", "--tb=short", "--show-capture=no", "-p", "no:cacheprovider"]
    tests += ["--disable-warnings"]
    tests += (
        ["-n", str(min(8, os.cpu_count() or 1))] if find_spec("xdist") or any(pack.glob("wheels/pytest_xdist*")) else []
    )
    # Only files with GPU tests are collected, as others import packages that this machine may lack.
    kernel_tests = [ROOT / "tests/manipulations", ROOT / "tests/train/test_methods.py"]
    marked = [path for path in sorted(ROOT.glob("tests/*/test_*.py")) if "mark.gpu" in path.read_text("utf-8")]
    other_tests = [path for path in marked if not any(map(path.is_relative_to, kernel_tests))]
    common = ["--device", "cuda", *(["--rounds", "1", "--batch-size", "4"] if REHEARSING else [])]
    bench = ["-m", "cgfast", "bench", "--json", *common]
    bench += ["--size", "32", "--model", "timm:test_resnet"] if REHEARSING else []
    large_batch = [] if REHEARSING else ["--batch-size", "1024"]
    photos = []
    if own_photos or pack.is_dir():
        photos = ["--data", str(own_photos.resolve() if own_photos else pack / "data/photos")]
    return {
        "kernel tests": Step(80, [*tests, *map(str, kernel_tests)]),
        "manipulations": Step(115, [*bench, "manipulations", *photos, *large_batch, "--seconds", "0.1"]),
        "training, eager": Step(35, [*bench, "train", *photos, "--compile", "off"]),
        "other tests": Step(90, [*tests, *map(str, other_tests)]),
        "training, compiled": Step(60, [*bench, "train", *photos, "--compile", "on"]),
        "training, graphs": Step(55, [*bench, "train", *photos, "--compile", "graphs"]),
        "loader": Step(30, [*bench, "loader", *photos]),
        "training against a plain script": Step(105, ["-m", "benchmarks.train", *common, "--rounds", "1", *photos]),
    }


def run_step(arguments: list[str], limit_s: float, environment: dict[str, str]) -> Result:
    started = time.monotonic()
    pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE}
    process = subprocess.Popen(
        [sys.executable, *arguments], cwd=ROOT, env=environment, text=True, start_new_session=True, **pipes
    )
    try:
        out, err = process.communicate(timeout=limit_s)
        status = "failed" if process.returncode else "passed"
    except subprocess.TimeoutExpired:
        os.killpg(process.pid, signal.SIGINT)  # so that pytest prints the failures that it has
        with contextlib.suppress(subprocess.TimeoutExpired):
            process.communicate(timeout=GRACE_S)
        with contextlib.suppress(ProcessLookupError):
            os.killpg(process.pid, signal.SIGKILL)
        (out, err), status = process.communicate(), "timed out"
    if status == "passed" and "going on with" in err:  # it would pass for the speed of what did not run
        status = "fell back"
    result: Result = {"status": status, "seconds": round(time.monotonic() - started, 1)}
    if status == "passed":
        with contextlib.suppress(ValueError):
            return result | {"results": json.loads(out)}
        if "pytest" in arguments and " passed" not in out:
            result["status"] = "skipped"
    return result | {"output": (err + out)[-6000:]}


def as_markdown(results: dict[str, Result]) -> str:
    lines = ["**A rehearsal under the stand-in driver: no rate here means anything.**", ""] if REHEARSING else []
    lines += ["| Step | Outcome | Seconds |", "|---|---|---|"]
    lines += [f"| {name} | {result['status']} | {result.get('seconds', '')} |" for name, result in results.items()]
    for name, result in results.items():
        measured = result.get("results")
        if not measured:
            continue
        machine = measured["machine"]
        versions = ", ".join(map(" ".join, machine["versions"].items()))
        lines += ["", f"## {name.capitalize()}", "", f"{machine.get('gpu')}, {machine['cores']} cores; {versions}."]
        lines += ["", "| Case | Contender | Images a second |", "|---|---|---|"]
        for case in measured["cases"]:
            rates = case["images_per_second"]
            lines += [f"| {case['case']} | {who} | {rate['median']:,.0f} |" for who, rate in rates.items()]
        lines += ["", *measured.get("conclusions", ())]
    return "\n".join(lines) + "\n"


def run_all(
    chosen: dict[str, Step], earlier: dict[str, Result], deadline: float, environment: dict[str, str], out: Path
) -> dict[str, Result]:
    results = {}
    shares_left = sum(step.share for step in chosen.values())
    for name, step in chosen.items():
        left_s = deadline - time.monotonic() - GRACE_S
        # A step may take half as much again as its share, because those after it tell less.
        limit_s = left_s * min(1, 1.5 * step.share / shares_left)
        shares_left -= step.share
        result = run_step(step.arguments, limit_s, environment) if left_s > LEAST_S else {"status": "no time"}
        results[name] = result
        print(f"{name}: {result['status']}", flush=True)
        if result["status"] != "passed":
            print(result.get("output", "")[-1200:], flush=True)
        out.write_text(json.dumps(earlier | results, indent=2) + "\n")
        out.with_suffix(".md").write_text(as_markdown(earlier | results))
    return results


def environment_with(pack: Path, site: str) -> dict[str, str]:
    """The pack's wheels are installed in `site`, and tests find its images."""
    if not pack.is_dir():
        print(f"{pack} is missing: going by what is installed", flush=True)
        return dict(os.environ)
    options = ["--quiet", "--no-index", "--no-deps", "--no-compile", "--disable-pip-version-check", "--target", site]
    if subprocess.call([sys.executable, "-m", "pip", "install", *options, *pack.glob("wheels/*.whl")]):
        print("the packed wheels do not fit this Python: going by what is installed", flush=True)
    path = os.pathsep.join(filter(None, [site, os.environ.get("PYTHONPATH")]))
    return os.environ | {"PYTHONPATH": path, "CGFAST_SHARED": str(pack)}


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--out", type=Path, default=Path("gpu-check.json"))
    parser.add_argument("--data", type=Path, help="photos to time on, in place of the pack's")
    parser.add_argument("--pack", type=Path, default=ROOT / "gpu-pack")
    parser.add_argument("--only", nargs="+", choices=list(steps(ROOT)), help="give all the time to these steps")
    parser.add_argument("--seconds", type=float, default=BUDGET_S, help="for everything")
    args = parser.parse_args()
    deadline, pack = time.monotonic() + args.seconds, args.pack.resolve()
    chosen = {name: step for name, step in steps(pack, args.data).items() if name in (args.only or [name])}
    if args.out.suffix != ".json":
        parser.error("--out must end in .json")
    args.out.parent.mkdir(parents=True, exist_ok=True)
    earlier = json.loads(args.out.read_text()) if args.only and args.out.exists() else {}
    with tempfile.TemporaryDirectory() as site:
        results = run_all(chosen, earlier, deadline, environment_with(pack, site), args.out)
    return int(any(result["status"] != "passed" for result in results.values()))


if __name__ == "__main__":
    sys.exit(main())
