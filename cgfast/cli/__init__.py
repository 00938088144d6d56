"""The command line: parse, call, print. Commands import what they need only when they run."""

import io
import json
import os
import signal
import sys
import warnings
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path
from time import time

from cgfast.cli.commands import as_flags, parse
from cgfast.cli.terminal import note, showing_the_log
from cgfast.errors import CgfastError
from cgfast.text import printable


def _fail(message: str, exit_code: int = 1) -> int:
    line = printable(as_flags(f"cgfast: {message}"))
    note(line)
    # torchrun follows any failure with a page of its own. This makes that page end with our line.
    if path := os.environ.get("TORCHELASTIC_ERROR_FILE"):
        with suppress(OSError):
            Path(path).write_text(json.dumps({"message": {"message": line, "extraInfo": {"timestamp": int(time())}}}))
    return exit_code


def _tune_process() -> None:
    """What a command may do to its process, and a library may not."""
    from cgfast.machine import collect_garbage_rarely, keep_freed_memory

    warnings.filterwarnings("ignore", module="PIL")  # about metadata; a file that cannot be used is reported anyway
    collect_garbage_rarely()
    keep_freed_memory()


def main(argv: Sequence[str] | None = None) -> int:
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="backslashreplace")  # a name that the terminal's encoding lacks
    words = sys.argv[1:] if argv is None else list(argv)
    # An exit, unlike a kill, removes partial files.
    before = signal.signal(signal.SIGTERM, lambda number, _: sys.exit(128 + number))
    try:
        command = parse(words)
        _tune_process()
        with showing_the_log():
            code = command.run()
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
