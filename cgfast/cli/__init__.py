"""The command line: parse, call, print. Commands import what they need only when they run."""

import argparse
import io
import json
import os
import signal
import sys
import warnings
from collections.abc import Sequence
from contextlib import suppress
from functools import partial
from pathlib import Path
from time import time

from cgfast.cli.commands import COMMANDS, parse
from cgfast.cli.terminal import note, showing_the_log
from cgfast.errors import CgfastError
from cgfast.text import printable


def build_parser() -> argparse.ArgumentParser:
    from cgfast.cli import compare, data, detect, tools, train
    from cgfast.cli.common import Parser

    parser = Parser(prog="cgfast", description="Train detectors that tell computer graphics from photographs, fast.")
    commands = parser.add_subparsers(required=True, metavar="COMMAND")
    for module in (data, train, detect, compare, tools):
        if hasattr(module, "register"):
            module.register(commands)
    return parser


def _fail(message: str, exit_code: int = 1) -> int:
    note(line := printable(f"cgfast: {message}"))
    # torchrun follows any failure with a page of its own. This makes that page end with our line.
    if path := os.environ.get("TORCHELASTIC_ERROR_FILE"):
        with suppress(OSError):
            Path(path).write_text(json.dumps({"message": {"message": line, "extraInfo": {"timestamp": int(time())}}}))
    return exit_code


def main(argv: Sequence[str] | None = None) -> int:
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="backslashreplace")  # a name that the terminal's encoding lacks
    words = sys.argv[1:] if argv is None else list(argv)
    if words[:1] and words[0] in COMMANDS:
        run = parse(words).run
    else:
        run = partial((args := build_parser().parse_args(words)).run, args)
    warnings.filterwarnings("ignore", module="PIL")  # about metadata; a file that cannot be used is reported anyway
    from cgfast.machine import collect_garbage_rarely, keep_freed_memory

    collect_garbage_rarely()
    keep_freed_memory()
    # An exit, unlike a kill, removes partial files.
    before = signal.signal(signal.SIGTERM, lambda number, _: sys.exit(128 + number))
    try:
        with showing_the_log():
            code = run()
        sys.stdout.flush()
        return code or 0
    except CgfastError as error:
        return _fail(str(error), error.exit_code)
    except BrokenPipeError:  # as in `cgfast predict ... | head`
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
        return 141
    except OSError as error:
        return _fail(f"{error.filename}: {error.strerror}" if error.filename else str(error))
    except ImportError as error:
        return _fail(f"a package that this needs did not import ({error}); install cgfast with its dependencies")
    except MemoryError:
        return _fail("out of memory")
    except KeyboardInterrupt:
        return _fail("interrupted", 130)
    finally:
        signal.signal(signal.SIGTERM, before)
