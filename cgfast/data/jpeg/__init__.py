"""JPEG headers, tiles, and decoding a region."""
