"""Keeps users' text from forging log lines or steering a terminal."""


def one_line(text: str) -> str:
    """Spell out line breaks and other control characters, as Python would."""
    if text.isprintable():
        return text
    return "".join(char if char.isprintable() else repr(char)[1:-1] for char in text)
