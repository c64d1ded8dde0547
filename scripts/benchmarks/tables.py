"""Markdown tables, and the figures in their cells."""


def row(*cells: object) -> None:
    print("|", " | ".join(str(cell) for cell in cells), "|", flush=True)


def header(*cells: str) -> None:
    print()
    row(*cells)
    print("|---" * len(cells) + "|")


def interval(ratio: dict[str, float], digits: int = 2) -> str:
    middle, low, high = (f"{ratio[key]:.{digits}f}" for key in ("ratio", "low", "high"))
    return f"{middle} ({low}-{high})"


def megabytes(count: float) -> str:
    return f"{count / 1e6:.1f}"
