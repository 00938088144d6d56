"""The integers of libjpeg's accurate cosine transform: each cosine times 2**13 times the root of 2.

That method rounds only at the end of each of its two passes. Before that it is linear, so each pass is a product with
a matrix of integers, and the way back takes the same matrix, transposed.
"""

BITS = 13
EXTRA_BITS = 2  # that the first pass keeps for the second
ONE = 1 << BITS

# What frequencies 0, 4, 2, 6 and 1, 3, 5, 7 have at the first four places. At the last four, mirrored, the even ones
# have the same and the odd ones the opposite.
FREQUENCIES = 0, 4, 2, 6, 1, 3, 5, 7
EVEN = (ONE, ONE, 10703, 4433), (ONE, -ONE, 4433, -10704), (ONE, -ONE, -4433, 10704), (ONE, ONE, -10703, -4433)
ODD = (11363, 9633, 6437, 2260), (9633, -2259, -11362, -6436), (6437, -11362, 2261, 9633), (2260, -6436, 9633, -11363)
