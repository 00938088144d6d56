"""Showing what cgfast does: the preview picture and the demo."""
