"""The errors that users see."""

EXIT_FAULT, EXIT_UNAVAILABLE = 1, 3  # of a command that ends with each of them


class UpswellError(Exception):
    """A fault that the user can act on. Its message names the cause, and is shown without a stack trace."""


class Unavailable(UpswellError):
    """A server can't be reached now; the same call may work later."""


class Superseded(UpswellError):
    """A later writer has taken over, so this one may commit nothing more."""
