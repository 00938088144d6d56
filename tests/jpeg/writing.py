"""A plain JPEG writer, for what real encoders allow but seldom write: any Huffman tables, and any coefficients."""

import struct

import numpy as np

_AC_SYMBOLS = [0x00, 0xF0, *(16 * run + size for run in range(16) for size in range(1, 11))]


def _segment(marker, body):
    return struct.pack(">BBH", 0xFF, marker, 2 + len(body)) + bytes(body)


def _random_table(random, symbols):
    """The table's bytes, and the bits of each symbol. Codes are of any length up to 16."""
    lengths, free = [], 2**16 - 1
    for left in reversed(range(len(symbols))):
        fitting = [length for length in range(1, 17) if 2 ** (16 - length) <= free - left]
        lengths.append(int(random.choice(fitting)))
        free -= 2 ** (16 - lengths[-1])
    symbols, codes, code = random.permutation(symbols).tolist(), {}, 0
    for symbol, length in zip(symbols, sorted(lengths), strict=True):
        codes[symbol] = f"{code:016b}"[:length]
        code += 2 ** (16 - length)
    return [*map(lengths.count, range(1, 17)), *symbols], codes


def _coded(codes, run, value):
    size = abs(value).bit_length()
    return codes[16 * run + size] + (f"{value + (2**size - 1) * (value < 0):0{size}b}" if size else "")


def _details(random, codes):
    """Some end with a run past the end of the block, which libjpeg takes without a word."""
    bits, place, most_run, budget = "", 0, random.choice([1, 3, 16]), 1000
    chance_of_end = random.choice([0, 0.03, 0.5])
    while place < 63:
        if random.random() < chance_of_end:
            return bits + codes[0x00]
        if most_run == 16 and random.random() < 0.2:
            bits, place = bits + codes[0xF0], place + 16
            continue
        run, size = int(random.integers(most_run)), max(1, int(budget * random.random() ** 8))
        bits, place, budget = (
            bits + _coded(codes, run, size * int(random.choice([-1, 1]))),
            place + run + 1,
            budget - size,
        )
    return bits


def random_jpeg(seed, height, width, sampling, interval):
    """`sampling` is the luma's (across, down), or None for grey."""
    random = np.random.default_rng(seed)
    (across, down), components = sampling or (1, 1), 3 if sampling else 1
    step_ids, dc_ids, ac_ids = random.integers(0, 4, (3, components)).tolist()
    data, dc_codes, ac_codes = b"\xff\xd8", {}, {}
    for number in set(step_ids):
        is_wide = random.random() < 0.3
        steps = random.integers(1, 3, 64).astype(">u2" if is_wide else "u1")
        data += _segment(0xDB, bytes([16 * is_wide + number]) + steps.tobytes())
    frame = struct.pack(">BHHB", 8, height, width, components)
    for component in range(components):
        frame += bytes([component + 1, 0x11 if component else 16 * across + down, step_ids[component]])
    data += b"\xff" * int(random.integers(3)) + _segment(0xC1, frame)
    for kind, ids, symbols, codes in (0, dc_ids, range(12), dc_codes), (1, ac_ids, _AC_SYMBOLS, ac_codes):
        for number in set(ids):
            table, codes[number] = _random_table(random, symbols)
            data += _segment(0xC4, [16 * kind + number, *table])
    choices = [byte for c in range(components) for byte in (c + 1, 16 * dc_ids[c] + ac_ids[c])]
    data += _segment(0xDD, struct.pack(">H", interval)) + _segment(0xDA, [components, *choices, 0, 63, 0])

    mcus = -(-height // (8 * down)) * -(-width // (8 * across))
    for tile, first in enumerate(range(0, mcus, interval or mcus)):
        bits, means = "", [0] * components
        for component in ([0] * across * down + [1, 2][: components - 1]) * min(interval or mcus, mcus - first):
            mean = int(random.integers(-520, 520))
            bits += _coded(dc_codes[dc_ids[component]], 0, mean - means[component])
            bits += _details(random, ac_codes[ac_ids[component]])
            means[component] = mean
        bits += "1" * (-len(bits) % 8)
        data += b"\xff" * int(random.integers(1, 3)) + bytes([0xD0 + (tile - 1) % 8]) if tile else b""
        data += int(bits, 2).to_bytes(len(bits) // 8).replace(b"\xff", b"\xff\0")
    return data + b"\xff\xd9"
