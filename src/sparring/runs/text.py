"""Values and model output as text for a reader: in the terminal, the report and the trackers."""

CHARACTERS = 4000


def printable(text: str) -> str:
    """Spells out control characters, which could drive a terminal, and lone surrogates, which cannot be encoded."""
    return "".join(char if char.isprintable() or char in "\n\t" else ascii(char)[1:-1] for char in text)


def figures(value: object) -> str:
    if isinstance(value, list):
        return f"[{' '.join(map(figures, value))}]"
    return f"{value:.4g}" if isinstance(value, float) else str(value)


def clipped(text: str) -> str:
    return text if len(text) <= CHARACTERS else f"{text[:CHARACTERS]}\n[{len(text) - CHARACTERS:,} more characters]"
