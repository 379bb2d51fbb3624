"""What a running task can see and say."""


class Fail(Exception):
    """Raise in a task to fail for good, with no more attempts."""


class Snooze(Exception):
    """Raise in a task to run again later, at no cost in attempts."""


def current_job() -> object:
    raise NotImplementedError
