"""Runs a compiled kernel on all cores."""

import os
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from itertools import pairwise

LEAST_VALUES_PER_THREAD = 1_000_000


def in_bands(work: Callable[[int, int], object], rows: int, values: int) -> None:
    """Calls `work(start, stop)` over `rows`, which hold `values` numbers in all. It must release the GIL.

    Numba's own thread pool aborts the process when two threads enter it at once.
    """
    threads = min(os.cpu_count() or 1, 1 + values // LEAST_VALUES_PER_THREAD, rows)
    first, *others = pairwise(rows * band // threads for band in range(threads + 1))
    with ThreadPoolExecutor(threads) as pool:
        bands = [pool.submit(work, *band) for band in others]
        work(*first)
        for band in bands:
            band.result()
