import time


def wait_for(predicate, timeout=120, every=0.2):
    """Returns the predicate's first true value."""
    deadline = time.monotonic() + timeout
    while not (value := predicate()):
        if time.monotonic() > deadline:
            raise TimeoutError(f"{getattr(predicate, '__qualname__', predicate)} not true after {timeout} s")
        time.sleep(every)
    return value
