"""Escaping of user-supplied strings for display."""


def escape_unprintable(text: str) -> str:
    """Replace terminal control characters and bidirectional overrides by their escape sequences."""
    return "".join(character if character.isprintable() else repr(character)[1:-1] for character in text)
