"""A camera's calibration: its file, its fit and the correction that it makes."""
