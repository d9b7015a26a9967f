"""The errors that users see. Each message is one line that names the cause."""

from pydantic import ValidationError


class CLMTracingError(Exception):
    """Bad input, or a step that could not be finished."""


class ModelError(CLMTracingError):
    """A model that cannot be found, loaded or watermarked."""


class TrainingError(CLMTracingError):
    """A trained watermark or a written copy that missed its own checks."""


class SuspectError(CLMTracingError):
    """A suspect that could not be queried, which says nothing about its guilt."""


class EvidenceError(CLMTracingError):
    """A bundle or a commitment that does not hold up."""


EXPECTED = (CLMTracingError, ValidationError, OSError)


def explain(error: BaseException) -> str:
    """One line for an error, without the rejected input, which may be a secret."""
    if isinstance(error, ValidationError):
        text = "; ".join(
            f"{'.'.join(map(str, fault['loc'])) or 'Not valid'}: {fault['msg'].removeprefix('Value error, ')}"
            for fault in error.errors()
        )
    elif isinstance(error, OSError) and error.strerror:
        text = f"{error.strerror}: {error.filename}" if error.filename else error.strerror
    else:
        text = str(error) or type(error).__name__
    return " ".join(text.split())
