"""The release's number."""

VERSION = "0.9.0"
