"""Datasets on disk: .beton files, DALI shards and their catalog."""
