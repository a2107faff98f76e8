"""Exports a model's weights to ONNX, and optionally builds TensorRT engines from the graphs."""

import sys

from polarcam.app.cli import console

if __name__ == "__main__":
    sys.argv.insert(1, "export")
    console()
