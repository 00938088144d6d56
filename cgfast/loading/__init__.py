"""Order, crop and batch samples."""
