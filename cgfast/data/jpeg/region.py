"""Decoding boxes of JPEGs with cgfast's own kernel. It takes the common kinds, and leaves the rest to libjpeg."""

import threading

import numpy as np

from cgfast.data.jpeg.boxes import PROGRESS, decode_boxes
from cgfast.data.jpeg.lanes import new_decoder

ROOM_BYTES = 3 << 20  # for boxes that are decoded together, and should still be in a cache when they are used

_threads = threading.local()


class BoxDecoder:
    """It decodes into room of its own, which grows to what the largest box takes. So each thread needs one."""

    def __init__(self) -> None:
        self._decoder, self._progress, self._room = new_decoder(), np.zeros(1, PROGRESS), np.empty(ROOM_BYTES, np.uint8)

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

    def shrink(self) -> None:
        if len(self._room) > ROOM_BYTES:
            self._room = np.empty(ROOM_BYTES, np.uint8)


def own_decoder() -> BoxDecoder:
    """This thread's."""
    if not hasattr(_threads, "decoder"):
        _threads.decoder = BoxDecoder()
    return _threads.decoder


def decode_box(data: bytes, height: int, width: int, box: tuple[int, int, int, int]) -> np.ndarray | None:
    """The pixels of one box (top, left, bottom, right) until this thread decodes another, or None for a file that is
    left to libjpeg."""
    decoder, (top, left, bottom, right) = own_decoder(), box
    (address,) = decoder.decode(np.array([[np.frombuffer(data, np.uint8).ctypes.data, len(data), height, width, *box]]))
    pixels = decoder.pixels_at(address, bottom - top, right - left) if address else None
    decoder.shrink()
    return pixels
