"""The colour of each label, shared by the terminal dashboard and the plots."""

from collections.abc import Sequence
from itertools import cycle
from typing import NamedTuple


class LabelColor(NamedTuple):
    terminal: str
    """A colour name of rich. The terminal's theme sets its shade."""
    rgb: str
    """The same hue, for a white background."""


_BUNDLED_LABEL_COLORS = {
    "anger": LabelColor("red", "#d62f2f"),
    "disgust": LabelColor("green", "#1b6e3c"),
    "fear": LabelColor("magenta", "#b246c2"),
    "happiness": LabelColor("yellow", "#f0b400"),
    "neutral": LabelColor("cyan", "#5cc4d0"),
    "sadness": LabelColor("bright_blue", "#2f5fd6"),
}
_EXTRA_COLORS = (
    LabelColor("dark_orange", "#ff8700"),
    LabelColor("pink1", "#ffafd7"),
    LabelColor("chartreuse3", "#5fd700"),
    LabelColor("orange4", "#875f00"),
    LabelColor("medium_purple1", "#af87ff"),
    LabelColor("grey50", "#808080"),
)
PALETTE_SIZE = len(_BUNDLED_LABEL_COLORS) + len(_EXTRA_COLORS)


def assign_label_colors(labels: Sequence[str]) -> dict[str, LabelColor]:
    """Give the bundled labels their fixed colours, and other labels the remaining ones in order."""
    unused_colors = [color for label, color in _BUNDLED_LABEL_COLORS.items() if label not in labels]
    colors = cycle([*unused_colors, *_EXTRA_COLORS])
    return {label: _BUNDLED_LABEL_COLORS.get(label) or next(colors) for label in labels}
