"""Decoding boxes of JPEGs with cgfast's own kernel. It takes the common kinds, and leaves the rest to libjpeg."""

import numpy as np

from cgfast.data.jpeg.boxes import PROGRESS, decode_boxes
from cgfast.data.jpeg.lanes import new_decoder


class BoxDecoder:
    """It decodes into room of its own, which grows to what the largest box takes. So each thread needs one."""

    def __init__(self, room_bytes: int = 0) -> None:
        self._decoder, self._progress, self._room = new_decoder(), np.zeros(1, PROGRESS), np.empty(room_bytes, np.uint8)

    def decode(self, requests: np.ndarray) -> np.ndarray:
        """The address of the pixels of as many boxes as there is room for; 0 for a file that is left to libjpeg.

        `requests` has a row of int64 a box, as `boxes` lays it out. The pixels last until the next call.
        """
        addresses = np.empty(len(requests), np.int64)
        while True:
            count, needed_bytes = decode_boxes(requests, self._decoder, self._progress, self._room, addresses)
            if count or not needed_bytes:
                return addresses[:count]
            self._room = np.empty(max(needed_bytes, len(self._room) * 5 // 4), np.uint8)

    def pixels_at(self, address: int, height: int, width: int) -> np.ndarray:
        return self._room[address - self._room.ctypes.data :][: 3 * height * width].reshape(height, width, 3)


def decode_box(data: bytes, height: int, width: int, box: tuple[int, int, int, int]) -> np.ndarray | None:
    """The pixels of one box (top, left, bottom, right), or None for a file that is left to libjpeg."""
    decoder, (top, left, bottom, right) = BoxDecoder(), box
    (address,) = decoder.decode(np.array([[np.frombuffer(data, np.uint8).ctypes.data, len(data), height, width, *box]]))
    return decoder.pixels_at(address, bottom - top, right - left) if address else None
