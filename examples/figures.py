"""Figure output, shared by the examples."""

import sys
from pathlib import Path

from matplotlib.figure import Figure


def save_figure(figure: Figure, output: Path) -> None:
    try:
        figure.savefig(output, dpi=100)
    except (OSError, ValueError) as error:
        sys.exit(f"Cannot write {output}: {error}")
    print(f"Wrote {output}")
