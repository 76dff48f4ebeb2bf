"""How a pod asks for its cycles to be traced: with "true", or with a caller's `traceparent`."""

import re

ANNOTATION = "moorage.io/trace"
ALWAYS = "true"

# Version, trace, span and flags. An odd last digit is the flag for "sampled".
_SAMPLED_TRACEPARENT = re.compile(
    r"(?!ff)[0-9a-f]{2}-(?!0{32})[0-9a-f]{32}-(?!0{16})[0-9a-f]{16}-[0-9a-f][13579bdf]"
)


def request_in(text: str) -> str:
    """Returns the text if it asks for a trace, or else "". The W3C says to ignore a bad one."""
    return text if text == ALWAYS or _SAMPLED_TRACEPARENT.fullmatch(text) else ""


def caller_of(request: str) -> tuple[str, str]:
    """The trace and the span that a `traceparent` names."""
    _, trace, span, _ = request.split("-")
    return trace, span
