"""Parts of the importers' error messages."""

from collections.abc import Iterable, Mapping

from relax_passes.errors import Error, InternalError


def listed(names: Iterable[str]) -> str:
    """The first three names, in quotes, and a count of the rest."""
    quoted = [f"'{name}'" for name in names]
    return ", ".join(quoted[:3]) + (f" and {len(quoted) - 3} more" if quoted[3:] else "")


def unsupported_operators(framework: str, nodes: Mapping[str, Iterable[str]]) -> str:
    """The message that lists unsupported operators. `nodes` holds the names of each operator's nodes."""
    entries = "; ".join(f"{operator} (node {listed(nodes[operator])})" for operator in sorted(nodes, key=str))
    return f"unsupported {framework} operators: {entries}. Export the model without them."


def reason(error: Exception) -> str:
    """The first line of another library's error, as a sentence."""
    return (str(error).strip().partition("\n")[0] or type(error).__name__).rstrip(".") + "."


def node_failure(subject: str, error: Exception) -> Error:
    """The error for a node that failed.

    Only a converter's own `Error` is a refusal. Anything else that it lets through is our fault.
    """
    message = f"cannot import node {subject}: {reason(error)}"
    if isinstance(error, InternalError):
        return InternalError(message)
    if isinstance(error, Error | MemoryError):
        return Error(message)
    return InternalError(f"{message} If the model runs elsewhere, this is a fault of ours; please report it.")
