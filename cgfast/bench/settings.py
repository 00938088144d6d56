"""What to time, and for how long. Quick to import."""

from dataclasses import dataclass
from importlib.util import find_spec
from pathlib import Path
from typing import Annotated, Literal

from msgspec import Meta
from tyro.conf import arg

from cgfast.flags import Switch, unset

Count = Annotated[int, Meta(ge=1)]


@dataclass(frozen=True)
class Settings:
    data: Annotated[Path | None, unset()] = None
    """Your own images; by default generated ones."""
    device: Annotated[str, arg(metavar="NAME")] = "auto"
    """cpu, cuda or cuda:N."""
    size: Annotated[Count, arg(metavar="N")] = 224
    """The side of a crop."""
    batch_size: Annotated[Count | None, unset("N")] = None
    """By default 256, or 32 for train on the CPU."""
    threads: Annotated[Count | None, unset("N")] = None
    """For cgfast and every peer; by default one a core."""
    model: Annotated[str, arg(metavar="NAME")] = "resnet50"
    """For train."""
    rounds: Annotated[Count, arg(metavar="N")] = 3
    """The contenders take turns this many times."""
    seconds: Annotated[float, Meta(ge=0), arg(metavar="S")] = 0.5
    """The least length of a turn."""
    peers: Annotated[Switch, arg(help="Time cgfast alone.")] = True
    """Whether to time the peers too."""
    compile: Literal["auto", "on", "off", "graphs"] = "auto"
    """For train; auto is graphs on CUDA."""

    @property
    def cores(self) -> int:
        from cgfast.machine import cores  # it imports NumPy

        return self.threads or cores()

    def has(self, module: str) -> bool:
        """Whether to race a peer."""
        return self.peers and all(map(find_spec, (module.partition(".")[0], module)))
