"""cgfast preview, cgfast demo and cgfast bench."""

from importlib import import_module
from pathlib import Path

from cgfast.cli.common import Args, Commands, command, print_json, switch
from cgfast.runs.config import COMPILE_MODES
from cgfast.terminal import show


def register(commands: Commands) -> None:
    parser = command(commands, "preview", preview)
    parser.add_argument("image", metavar="IMAGE", type=Path)
    parser.add_argument("--out", type=Path, help="default: IMAGE's name with -preview.png, in this folder")
    parser.add_argument("--task", default="paper", help="a preset, or manipulations joined by commas")
    parser.add_argument("--seed", type=int, default=0, help="draws the parameters")
    switch(parser, "--overwrite", "replace the picture")

    parser = command(commands, "demo", demo)
    parser.add_argument("--out", type=Path, default=Path("cgfast-demo"), help="a folder to work in")
    switch(parser, "--quick", "a fraction of the images and steps: only shows that everything runs")

    parser = command(commands, "bench", bench)
    add = parser.add_argument
    add("suite", choices=("convert", "loader", "manipulations", "train"))
    add("--data", type=Path, help="your own images; default: generated ones")
    add("--converted", type=Path, metavar="FILE", help="for loader: --data as converted elsewhere, with jpegtran")
    add("--device", default="auto", help="cpu, cuda or cuda:N")
    add("--size", metavar="N", type=int, default=224, help="side of a crop")
    add("--batch-size", metavar="N", type=int, help="default: 256, or 32 for train on the CPU")
    add("--threads", metavar="N", type=int, help="for cgfast and every peer; default: one a core")
    add("--model", default="resnet50", help="for train")
    add("--compile", default="auto", choices=COMPILE_MODES, help="for train; auto: on for CUDA")
    add("--rounds", metavar="N", type=int, default=3, help="the contenders take turns this many times")
    add("--seconds", metavar="S", type=float, default=0.5, help="the least length of a turn")
    switch(parser, "--no-peers", "time cgfast alone")
    switch(parser, "--json", "print one JSON object")


def preview(args: Args) -> None:
    """Draw an image in every class of the pretext task, with histograms and neighbour co-occurrences."""
    from cgfast.demo.preview import write_preview
    from cgfast.files import check_new

    out = args.out or Path(f"{args.image.stem}-preview.png")
    check_new(out, args.overwrite)
    write_preview(args.image, out, args.task, args.seed)
    show(f"wrote {out}")


def demo(args: Args) -> int:
    """Run the whole job offline, at toy scale, printing each command."""
    from cgfast.demo.tour import run_demo

    return run_demo(args.out, args.quick)


def bench(args: Args) -> None:
    """Time cgfast beside each installed peer."""
    from contextlib import redirect_stdout
    from sys import stderr

    from cgfast.bench.timing import Settings, as_text

    names = ("data", "converted", "device", "size", "batch_size", "threads", "model", "compile", "rounds", "seconds")
    settings = Settings(peers=not args.no_peers, **{name: getattr(args, name) for name in names})
    with redirect_stdout(stderr):  # some peers print
        results = import_module(f"cgfast.bench.{args.suite}").run(settings)
    if args.json:
        print_json(results)
    else:
        print(as_text(results))
