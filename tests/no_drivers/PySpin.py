"""Keeps the tests away from real cameras."""

raise ImportError("hidden by the tests")
