"""Pack what tools/gpu_check.py needs on a machine with no network, so that checkout and pack fit in 64 MiB.

    python tools/gpu_pack.py --data ../shared/data

--data holds photos/ and many-sources/.
"""

import argparse
import csv
import shutil
import subprocess
import sys
from collections.abc import Iterable
from importlib.metadata import version
from pathlib import Path

from cgfast.data.opening import open_dataset
from cgfast.errors import CgfastError
from cgfast.files import atomic
from cgfast.seeds import permutation

ROOT = Path(__file__).resolve().parents[1]
PACK = ROOT / "gpu-pack"
WHEELS = (
    "simplejpeg",
    "msgspec",
    "tyro",
    "docstring_parser",
    "typeguard",
    "kornia",
    "kornia_rs",
    "beautifulsoup4",
    "soupsieve",
)  # what an image for deep learning usually lacks
PLATFORMS = ("manylinux_2_28_x86_64", "manylinux_2_27_x86_64", "manylinux_2_17_x86_64", "manylinux2014_x86_64")
SPARE_BYTES = 2**20  # for the edits of a working day
LABELLED_SHARE = 0.12
CROP_SIDE = 224  # the loader benchmark takes no smaller photo


def size_bytes(paths: Iterable[Path]) -> int:
    return sum(path.stat().st_size for path in paths if path.is_file())


def checkout_bytes() -> int:
    command = ["git", "ls-files", "-z", "--cached", "--others", "--exclude-standard"]
    names = subprocess.run(command, cwd=ROOT, check=True, capture_output=True, text=True).stdout.split("\0")
    return size_bytes(ROOT / name for name in names)


def pack_wheels(folder: Path, python: str, more: Iterable[str]) -> None:
    """In the versions that are installed here."""
    options = ["--quiet", "--no-deps", "--only-binary=:all:", f"--python-version={python}", f"--dest={folder}"]
    options += [f"--platform={platform}" for platform in PLATFORMS]
    wanted = [f"{name}=={version(name)}" for name in WHEELS]
    if subprocess.call([sys.executable, "-m", "pip", "download", *options, *wanted, *more]):
        raise CgfastError("pip could not fetch the wheels")


def copy_some(source: Path, names: list[str], target: Path, budget_bytes: float) -> list[str]:
    """Copy a random choice of the named files, as many as fit."""
    copied = []
    for name in (names[number] for number in permutation(len(names), seed=0)):
        budget_bytes -= (source / name).stat().st_size
        if budget_bytes < 0:
            break
        (target / name).parent.mkdir(parents=True, exist_ok=True)
        shutil.copyfile(source / name, target / name)
        copied.append(name)
    if not copied:
        raise CgfastError(f"there is no room for any image of {source}; raise --mebibytes")
    return copied


def pack_labelled(source: Path, target: Path, budget_bytes: float) -> int:
    with (source / "manifest.csv").open(encoding="utf-8", newline="") as file:
        header, *rows = csv.reader(file)
    by_path = {row[header.index("path")]: row for row in rows}
    copied = copy_some(source, list(by_path), target, budget_bytes)
    with (target / "manifest.csv").open("w", encoding="utf-8", newline="") as file:
        csv.writer(file).writerows([header, *(by_path[name] for name in sorted(copied))])
    return len(copied)


def pack_photos(source: Path, target: Path, budget_bytes: float) -> int:
    data = open_dataset(source)
    sides = zip(data.paths, data.widths, data.heights, strict=True)
    names = [path for path, width, height in sides if min(width, height) >= CROP_SIDE]
    return len(copy_some(source, names, target, budget_bytes))


def pack(data: Path, out: Path, limit_bytes: int, python: str, more_wheels: list[str]) -> str:
    if out.exists() and not (out / "data/many-sources/manifest.csv").exists():
        raise CgfastError(f"{out} exists and is not a pack; choose another --out")
    checkout = checkout_bytes()
    with atomic(out) as partial:
        pack_wheels(partial / "wheels", python, more_wheels)

        def room_bytes() -> int:
            return limit_bytes - checkout - SPARE_BYTES - size_bytes(partial.rglob("*"))

        labelled = pack_labelled(data / "many-sources", partial / "data/many-sources", LABELLED_SHARE * room_bytes())
        photos = pack_photos(data / "photos", partial / "data/photos", room_bytes())
    total = (checkout + size_bytes(out.rglob("*"))) / 2**20
    return f"wrote {out}: {photos} photos and {labelled} labelled images; {total:.1f} MiB with the checkout"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--data", type=Path, required=True)
    parser.add_argument("--out", type=Path, default=PACK)
    parser.add_argument("--mebibytes", type=int, default=64, help="the limit for checkout and pack together")
    parser.add_argument("--python", default="3.12", help="the version on that machine")
    parser.add_argument("--wheel", action="append", default=[], metavar="NAME", help="another package that it lacks")
    args = parser.parse_args()
    try:
        print(pack(args.data, args.out, args.mebibytes * 2**20, args.python, args.wheel))
    except (CgfastError, OSError) as error:
        sys.exit(f"gpu_pack: {error}")


if __name__ == "__main__":
    main()
