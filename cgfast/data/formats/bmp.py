"""BMP, through Pillow."""

import numpy as np

from cgfast.data.formats import pillow
from cgfast.data.formats.limits import Reserve
from cgfast.errors import BadImageError


def read(data: bytes, reserve: Reserve) -> np.ndarray:
    try:
        image = pillow.open_image(data, reserve, "BMP")
    except OSError as error:
        if str(error).startswith("Unsupported"):
            raise BadImageError(f"a rare kind of BMP, or a damaged one ({error}); convert it to PNG") from error
        raise
    # Many writers declare an alpha mask and leave its byte zero. Browsers show those files opaque.
    if image.mode == "RGBA" and not image.getchannel("A").getbbox():
        image = image.convert("RGB")
    return pillow.flatten(image)
