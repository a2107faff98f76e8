"""Exports a model's weights to ONNX, and optionally builds TensorRT engines from the graphs."""

import sys

from polarcam.app.cli import main

if __name__ == "__main__":
    sys.exit(main(["export", *sys.argv[1:]]))
