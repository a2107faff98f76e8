"""Rewrites the slow parts of an OpenVINO graph of fixed size. Each rewrite keeps its results, up to rounding."""
