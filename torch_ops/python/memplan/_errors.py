"""The errors that a service can tell from the rest."""

# As in the C++ library. TorchScript passes on only the text of an error.
_REFUSAL_PREFIX = "memplan refused a request"


class MemoryLimitError(RuntimeError):
    """A request cannot fit in memory_limit, or waited past max_wait_seconds."""


def raise_if_refusal(error: BaseException) -> None:
    """Gives a refusal from the C++ library its own type."""
    if type(error) is RuntimeError:
        _, prefix, rest = str(error).rpartition(_REFUSAL_PREFIX)
        if prefix:
            raise MemoryLimitError(prefix + rest.partition("\n")[0]) from None
