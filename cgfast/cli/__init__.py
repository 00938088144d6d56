"""The command line: parse, call, print. Commands import what they need only when they run."""

import argparse
import io
import os
import signal
import sys
import warnings
from collections.abc import Sequence

from cgfast.cli import compare, data, detect, tools, train
from cgfast.cli.common import Parser
from cgfast.errors import CgfastError
from cgfast.terminal import note


def build_parser() -> argparse.ArgumentParser:
    parser = Parser(prog="cgfast", description="Train detectors that tell computer graphics from photographs, fast.")
    commands = parser.add_subparsers(required=True, metavar="COMMAND")
    for module in (data, train, detect, compare, tools):
        module.register(commands)
    return parser


def main(argv: Sequence[str] | None = None) -> int:
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="backslashreplace")  # a name that the terminal's encoding lacks
    args = build_parser().parse_args(argv)
    warnings.filterwarnings("ignore", module="PIL")  # about metadata; a file that cannot be used is reported anyway
    from cgfast.machine import keep_freed_memory

    keep_freed_memory()
    before = signal.signal(
        signal.SIGTERM, lambda number, _: sys.exit(128 + number)
    )  # so that partial files are removed
    try:
        code = args.run(args)
        sys.stdout.flush()
        return code or 0
    except CgfastError as error:
        note(f"cgfast: {error}")
        return error.exit_code
    except BrokenPipeError:  # as in `cgfast predict ... | head`
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
        return 141
    except OSError as error:
        note(f"cgfast: {error.filename}: {error.strerror}" if error.filename else f"cgfast: {error}")
        return 1
    except MemoryError:
        note("cgfast: out of memory")
        return 1
    except KeyboardInterrupt:
        note("cgfast: interrupted")
        return 130
    finally:
        signal.signal(signal.SIGTERM, before)
