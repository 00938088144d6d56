"""Find, decode, store, read and audit images. Nothing here imports torch."""
