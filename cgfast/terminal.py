from cgfast.cli.terminal import note, show  # noqa: F401
from cgfast.progress import Progress  # noqa: F401
from cgfast.text import duration, table  # noqa: F401
