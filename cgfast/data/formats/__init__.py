"""Image file formats: recognising them, and what each needs to decode right."""
