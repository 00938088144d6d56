"""BMP, through Pillow."""

import numpy as np

from cgfast.data.formats import pillow
from cgfast.data.formats.limits import Reserve


def read(data: bytes, reserve: Reserve) -> np.ndarray:
    image = pillow.open_image(data, reserve, "BMP")
    # Many writers declare an alpha mask and leave its byte zero. Browsers show those files opaque.
    if image.mode == "RGBA" and not image.getchannel("A").getbbox():
        image = image.convert("RGB")
    return pillow.flatten(image)
