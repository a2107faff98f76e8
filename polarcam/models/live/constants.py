"""What `live`'s definition in PyTorch and its CPU kernels agree on. Stored models depend on these values."""

DARKEST_S0 = 0.01  # added to what is divided by
PATTERNS = 3  # left against right, top against bottom, and the diagonals
FINE_CHANNELS = 4 * PATTERNS
SLOPE = 0.15  # of the difference between two neighbours. A straight ramp would take 0.125; edges take more.
