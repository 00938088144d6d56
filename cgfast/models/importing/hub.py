"""Finding a published model's files: where the user put them, in the hub's cache, or by downloading them."""

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any
from urllib.parse import urlparse

import torch

from cgfast.errors import CgfastError
from cgfast.log import log
from cgfast.progress import MEGABYTES, Progress

LONGEST_WAIT_S = 24 * 3600  # the client overflows on an HF_HUB_ETAG_TIMEOUT that is meant as "for ever"


class NotPublishedError(CgfastError):
    """The folder or the repository has none of the files."""


@dataclass(frozen=True)
class Folder:
    path: Path

    def __str__(self) -> str:
        return str(self.path)

    def find(self, names: Sequence[str]) -> Path | None:
        return next((self.path / name for name in names if (self.path / name).is_file()), None)

    def fetch(self, names: Sequence[str], also: str = "") -> Path:
        if path := self.find(names):
            return path
        raise NotPublishedError(f"{self.path} has no {' or '.join(names[:2])}")


class Repository:
    def __init__(self, name: str) -> None:
        """`name` is owner/name, perhaps with @revision."""
        from huggingface_hub import constants
        from huggingface_hub.utils import validate_repo_id

        self._id, _, revision = name.partition("@")
        self._name, self._revision = name, revision or None
        try:
            validate_repo_id(self._id)
        except ValueError as error:
            raise CgfastError(f"{name!r} is not the name of a model on the hub, which looks like owner/name") from error
        self._by_hand = Folder(Path(constants.HF_HOME, "cgfast", name))

    def __str__(self) -> str:
        return self._name

    def find(self, names: Sequence[str]) -> Path | None:
        """Never asks the network."""
        from huggingface_hub import try_to_load_from_cache

        cached = (try_to_load_from_cache(self._id, name, revision=self._revision) for name in names)
        return self._by_hand.find(names) or next((Path(path) for path in cached if isinstance(path, str)), None)

    def fetch(self, names: Sequence[str], also: str = "") -> Path:
        """The first of these files that there is. `also` is what else to fetch by hand, should this one fail."""
        if path := self.find(names):
            return path
        for name in names:
            try:
                return self._download(name)
            except Exception as error:  # the hub's client raises many types
                if getattr(getattr(error, "response", None), "status_code", None) != 404:
                    raise CgfastError(self._advice(_reason(error), name, names, also)) from error
        raise NotPublishedError(self._advice(f"the hub has no such model, or no {names[0]}", names[0], names, also))

    def _url(self, name: str) -> str:
        from huggingface_hub import hf_hub_url

        return hf_hub_url(self._id, name, revision=self._revision)

    def _advice(self, reason: str, name: str, names: Sequence[str], also: str) -> str:
        other = next((f" (or {each} beside it, if there is no such file)" for each in names if each != name), "")
        return f"cannot download {self} ({reason}); fetch {self._url(name)}{other}{also} and put it in {self._by_hand}"

    def _download(self, name: str) -> Path:
        from huggingface_hub import constants, get_hf_file_metadata, hf_hub_download

        constants.HF_HUB_ETAG_TIMEOUT = min(constants.HF_HUB_ETAG_TIMEOUT, LONGEST_WAIT_S)
        size_bytes = get_hf_file_metadata(self._url(name), timeout=constants.HF_HUB_ETAG_TIMEOUT).size or 0
        is_weights = not name.endswith(".json")
        if is_weights:  # a warning, so that a script that sets up no logging shows it too
            log.warning(f"downloading {self}: {name}, {size_bytes / 1e6:,.1f} MB")
        with Progress("download", max(1, size_bytes), show=is_weights, unit=MEGABYTES) as progress:
            return Path(hf_hub_download(self._id, name, revision=self._revision, tqdm_class=_relay_to(progress)))


def _relay_to(progress: Progress) -> Any:
    """A class of bars for the hub's client, which draws nothing itself."""
    from tqdm import tqdm

    class Relay(tqdm):
        def __init__(self, *_: Any, **__: Any) -> None:
            super().__init__(disable=True)

        def update(self, n: float | None = 1) -> None:
            progress.advance(int(n or 0))

        def update_transfer(self, *_: Any, **__: Any) -> None:
            """Without this, a download through Xet would open a second bar and count each byte twice."""

        set_transfer_postfix_str = update_transfer

    return Relay


def fetch_url(url: str) -> Path:
    """For the few weights that are not on the hub. They go where timm keeps them."""
    path = Path(torch.hub.get_dir(), "checkpoints", Path(urlparse(url).path).name)
    if not path.is_file():
        try:
            path.parent.mkdir(parents=True, exist_ok=True)
            torch.hub.download_url_to_file(url, str(path))
        except OSError as error:
            raise CgfastError(f"the download failed ({error}); fetch {url} and put it in {path.parent}") from error
    return path


def _reason(error: Exception) -> str:
    from huggingface_hub.errors import OfflineModeIsEnabled

    if isinstance(error, OfflineModeIsEnabled):
        return "HF_HUB_OFFLINE is set"
    if status := getattr(getattr(error, "response", None), "status_code", None):
        hint = ": the name is wrong, or the model needs a login" if status in (401, 403) else ""
        return f"HTTP {status}{hint}"
    return str(error).partition("\n")[0][:200] or type(error).__name__
