"""Stokes maths, the mosaic, frames, quality flags and measurement. It needs no camera and no model."""
