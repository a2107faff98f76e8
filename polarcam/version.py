"""The release's number."""

VERSION = "0.8.0"
