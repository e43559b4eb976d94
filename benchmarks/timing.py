import statistics
import time


def median_ms(call, seconds=1.0):
    """The median time of `call`, after one call to warm up."""
    call()
    times, end = [], time.perf_counter() + seconds
    while len(times) < 5 or time.perf_counter() < end:
        start = time.perf_counter()
        call()
        times.append(time.perf_counter() - start)
    return statistics.median(times) * 1e3
