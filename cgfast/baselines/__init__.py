"""Feature extractors and shallow classifiers."""
