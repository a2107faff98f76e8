"""The engine: from raw bytes to Stokes values or RGBA pictures, with any model on any runtime."""
