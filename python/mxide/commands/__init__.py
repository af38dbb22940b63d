"""The commands of `python -m mxide`."""


def explain(error: Exception) -> str:
    """A message for the user. MXNet's errors say what they are, and so do the system's and ours."""
    is_plain = isinstance(error, (OSError, ValueError, RuntimeError)) or type(error).__name__ == "MXNetError"
    # The original appends its own stack.
    message = str(error).partition("\nStack trace")[0].strip()
    return message if is_plain else f"{type(error).__name__}: {message}"
