import time


def wait_until(predicate, timeout=90):
    """Poll `predicate` until it returns a truthy value, and return that value."""
    deadline = time.monotonic() + timeout
    while not (value := predicate()):
        assert time.monotonic() < deadline, f"the predicate is still false after {timeout} seconds"
        time.sleep(0.03)
    return value
