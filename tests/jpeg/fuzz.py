"""Feed the JPEG kernels damaged files, with Numba's bounds checks on:  python -m tests.jpeg.fuzz TRIALS [SEED]"""

import os
import sys
import tempfile
from collections import Counter

import numpy as np

from cgfast.data.jpeg.codec import decode_jpeg, read_header
from cgfast.errors import BadImageError
from tests.jpeg.writing import random_jpeg

SAMPLINGS = None, (1, 1), (2, 1), (1, 2), (2, 2)
TRIALS_A_FILE = 200


def damaged(random, sound):
    data = bytearray(sound)
    for _ in range(random.integers(1, 4)):
        at = random.integers(min(len(data), random.choice([200, 900, 10**6])))
        match random.integers(7):
            case 0:
                del data[at + 1 :]
            case 1:
                del data[at + 1 : at + random.integers(2, 40)]
            case 2:
                data[at:at] = bytes([random.choice([0, 0xFF])]) * random.integers(1, 200)
            case 3:
                data[at : at + 2] = [0xFF, random.choice([0, 0xC0, 0xC4, 0xD0, 0xD3, 0xD9, 0xDA, 0xDB, 0xDD])]
            case 4:
                data[at] = random.integers(256)
            case _:
                data[at] ^= 1 << random.integers(8)
    return bytes(data)


def libjpeg(data, header):
    try:
        return decode_jpeg(data, header.height, header.width)
    except BadImageError:
        return None


def fuzz(trials, seed):
    from cgfast.data.jpeg.region import decode_box
    from cgfast.data.jpeg.rewrite import with_interval

    random, outcomes = np.random.default_rng(seed), Counter()
    for trial in range(trials):
        if trial % TRIALS_A_FILE == 0:
            size, sampling = random.integers(1, 60, 2).tolist(), SAMPLINGS[random.integers(5)]
            sound = random_jpeg((seed, trial), *size, sampling, random.integers(6))
        data = damaged(random, sound)
        header = read_header(data)
        if not header or not 0 < header.height * header.width < 10**6:
            header = read_header(sound)
        size = header.height, header.width
        (top, bottom), (left, right) = (np.sort(random.integers(0, side, 2)).tolist() for side in size)
        decode_box(data, *size, (top, left, bottom + 1, right + 1))
        ours, theirs = decode_box(data, *size, (0, 0, *size)), libjpeg(data, header)
        rewritten = with_interval(data, header, 1)
        if rewritten and theirs is not None:
            assert np.array_equal(libjpeg(rewritten, header), theirs), trial
        if ours is not None and theirs is not None:
            assert np.array_equal(ours, theirs), trial
        outcomes[
            f"{'refused' if ours is None else 'decoded'}, libjpeg {'refuses' if theirs is None else 'decodes'}"
        ] += 1
    return outcomes


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as cache:
        os.environ.update(NUMBA_BOUNDSCHECK="1", NUMBA_CACHE_DIR=cache)
        for outcome, count in fuzz(int(sys.argv[1]), int(sys.argv[2]) if sys.argv[2:] else 0).items():
            print(f"{outcome}: {count}")
