"""The entry point for `torchrun -m cgfast.train`."""

import sys

from cgfast.cli import main

if __name__ == "__main__":
    sys.exit(main(["train", *sys.argv[1:]]))
