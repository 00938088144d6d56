"""The detector, its metrics and reports, and export."""
