import sys

from cgfast.cli import main

if __name__ == "__main__":
    sys.exit(main())
