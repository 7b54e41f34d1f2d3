import time


def eventually(check, seconds=90):
    """Calls `check` until it neither fails an assertion nor returns a false value other than None."""
    deadline = time.monotonic() + seconds
    while True:
        try:
            result = check()
            assert result or result is None, f"still {result!r} after {seconds} s"
        except AssertionError:
            if time.monotonic() > deadline:
                raise
        else:
            return result
        time.sleep(0.05)


def until(condition, seconds=90):
    """The first true value that `condition` returns."""
    return eventually(lambda: condition() or False, seconds)


def until_equal(observe, expected, seconds=90):
    def check():
        seen = observe()
        assert seen == expected, f"saw {str(seen)[:2000]}, expected {str(expected)[:2000]}"

    eventually(check, seconds)
