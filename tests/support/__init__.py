import time


def eventually(condition, timeout=20):
    """Wait for a condition to hold, and return its value."""
    deadline = time.monotonic() + timeout
    while True:
        began = time.monotonic()
        if value := condition():
            return value
        now = time.monotonic()
        assert now < deadline, f"still false after {timeout} s"
        # A costly look must not take the processor from what it is waiting for.
        time.sleep(min(0.01 + 4 * (now - began), 0.1))
