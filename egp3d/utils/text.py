"""Text formatting for messages."""


def format_count(count: int, noun: str) -> str:
    """Return text such as "1 frame" or "1,200 frames"."""
    return f"{count:,} {noun}" if count == 1 else f"{count:,} {noun}s"
