"""What `live`'s definition in PyTorch and its CPU kernels agree on. Stored models depend on these values."""

DARKEST_S0 = 0.01  # added to what is divided by
PATTERNS = 3  # left against right, top against bottom, and the diagonals
FINE_CHANNELS = 4 * PATTERNS
SLOPE = 0.15  # of the difference between two neighbours. A straight ramp would take 0.125; edges take more.

LEVEL_GATES = 5  # S0's own and common, the polarization's own and common, and how much DoLP to keep
FAINTEST_DOLP = 0.005

# The steps that make area means true. Each has a blur, in binomial passes over cells of 8 pixels, and the difference
# from the raw sites that it allows, as a share of S0. A small area's mean has more noise and aliasing, so it gets more.
MEAN_STEPS = ((1, 0.01), (2, 0.003), (4, 0.002), (4, 0.002))
LEAST_LIGHT = 0.0003
