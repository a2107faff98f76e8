"""What `live`'s smoothing in PyTorch and the CPU's kernel for it agree on."""

LEVELS = 3  # full, half and quarter size
GATES = 5  # of a level: S0's own and common, the polarization's own and common, and how much DoLP to keep
DARKEST_S0 = 0.01
FAINTEST_DOLP = 0.005
