"""The terminal dashboard of `edgeser listen`."""

import math
from collections import deque
from collections.abc import Sequence

from rich.cells import cell_len, set_cell_size
from rich.console import Console, ConsoleOptions, RenderResult
from rich.segment import Segment
from rich.style import Style

from edgeser.contract import ModelInfo
from edgeser.output import format_emotions
from edgeser.palette import assign_label_colors
from edgeser.result import Result
from edgeser.samples import Float32Array
from edgeser.text import escape_control_characters

_DIM, _BOLD = Style(dim=True), Style(bold=True)
_ACTIVE, _WARNING = Style(color="green", bold=True), Style(color="yellow")
_SPARKLINE_GLYPHS = " ▁▂▃▄▅▆▇█"
_ASCII_TRANSLATION = str.maketrans("▁▂▃▄▅▆▇█·●○", "..::+###.*o")
_MIN_LEVEL_DB = -72
_LEVEL_HYSTERESIS_DB = 3
_NO_SIGNAL_TIMEOUT_S = 3.0
_RECENT_UTTERANCE_COUNT = 3
_MAX_WIDTH = 100
_MAX_LABEL_WIDTH = 16

Line = list[Segment]


class Dashboard:
    """A rich renderable of class probabilities, their history, input level and recent utterances.

    With `shows_hops` unset, the bars and their history show finished utterances instead of hops.
    It yields rich's segments directly, which takes a tenth of the CPU time of rich's tables.
    """

    def __init__(
        self, info: ModelInfo, title: str, sample_rate: int, *, shows_hops: bool = True
    ) -> None:
        self._info = info
        self._sample_rate = sample_rate
        self._shows_hops = shows_hops
        self._title = escape_control_characters(title)
        self._label_styles = {
            label: Style(color=color.terminal)
            for label, color in assign_label_colors(info.labels).items()
        }
        self._history: deque[Result] = deque(maxlen=_MAX_WIDTH)
        self._recent_utterances: deque[Result] = deque(
            maxlen=_RECENT_UTTERANCE_COUNT if shows_hops else 0
        )
        self._level_db = _MIN_LEVEL_DB
        self._is_clipping = False
        self._current_time_s = self._last_signal_s = 0.0

    def update(
        self, chunk: Float32Array, hops: Sequence[Result], utterances: Sequence[Result]
    ) -> bool:
        """Add an audio `chunk` and the results it completed. Return whether to redraw."""
        previous_status = self._level_db, self._get_warning()
        self._history.extend(hops if self._shows_hops else utterances)
        self._recent_utterances.extendleft(utterances)
        if len(chunk):
            self._current_time_s += len(chunk) / self._sample_rate
            self._update_level(chunk)
        history_changed = bool(hops or utterances) and any(item.speech for item in self._history)
        return history_changed or previous_status != (self._level_db, self._get_warning())

    def _update_level(self, chunk: Float32Array) -> None:
        # The level is half the peak-to-peak amplitude, which is invariant to a DC offset.
        maximum, minimum = float(chunk.max()), float(chunk.min())
        self._is_clipping = max(maximum, -minimum) >= 0.999
        if maximum > minimum:
            self._last_signal_s = self._current_time_s
        level_db = max(20 * math.log10((maximum - minimum) / 2 + 1e-9), _MIN_LEVEL_DB)
        if abs(level_db - self._level_db) >= _LEVEL_HYSTERESIS_DB or level_db == _MIN_LEVEL_DB:
            self._level_db = round(level_db)

    def _get_warning(self) -> str:
        if self._current_time_s - self._last_signal_s >= _NO_SIGNAL_TIMEOUT_S:
            return "no signal: unmute the microphone, or grant access to it"
        return "input is clipping: reduce the microphone gain" if self._is_clipping else ""

    def __rich_console__(self, console: Console, options: ConsoleOptions) -> RenderResult:
        label_width = min(
            max(6, *(cell_len(escape_control_characters(label)) for label in self._label_styles)),
            _MAX_LABEL_WIDTH,
        )
        available_width = max(min(options.max_width, _MAX_WIDTH) - label_width - 11, 8)
        history_width = available_width // 2
        bar_width = available_width - history_width
        latest_result = self._history[-1] if self._history else None
        bar_heading, history_heading = (
            ("now", f"last {history_width * self._info.hop_s:.0f} s")
            if self._shows_hops
            else ("latest", "utterances")
        )
        lines: list[Line] = [
            [Segment(" edgeser", _BOLD), Segment(f"  {self._title}", _DIM)],
            [],
            self._render_speech_line(latest_result),
            [],
            [
                Segment(f" {'':{label_width}} {bar_heading:{bar_width + 7}}", _DIM),
                Segment(history_heading, _DIM),
            ],
        ]
        for label in self._label_styles:
            lines.append(
                self._render_label_line(label, latest_result, label_width, bar_width, history_width)
            )
        level_fraction = 1 - self._level_db / _MIN_LEVEL_DB
        lines += [
            [],
            [
                Segment(f" {'level':{label_width}} "),
                *_render_bar(level_fraction, bar_width, _WARNING if self._is_clipping else None),
                Segment(f" {self._level_db:3d} dB", _DIM),
            ],
            [Segment(f" {self._get_warning()}", _WARNING)],
            *map(self.render_utterance_line, self._recent_utterances),
            *[[]] * ((self._recent_utterances.maxlen or 0) - len(self._recent_utterances)),
            [Segment(" How speech sounds, not what someone feels. Ctrl-C stops.", _DIM)],
        ]
        for line in lines:
            for text, style, _ in line:
                yield Segment(
                    text.translate(_ASCII_TRANSLATION) if options.ascii_only else text, style
                )
            yield Segment.line()

    def _render_speech_line(self, latest_result: Result | None) -> Line:
        if latest_result is None or latest_result.top is None:
            return [Segment(" ○ waiting for speech", _DIM)]
        emotions = escape_control_characters(" + ".join(latest_result.emotions))
        style = self._label_styles[latest_result.top] + _BOLD
        heading = " ● speech  " if self._shows_hops else " ● last utterance  "
        return [Segment(heading, _ACTIVE), Segment(emotions, style)]

    def _render_label_line(
        self,
        label: str,
        latest_result: Result | None,
        label_width: int,
        bar_width: int,
        history_width: int,
    ) -> Line:
        style = self._label_styles[label]
        probability = latest_result.probabilities.get(label, 0) if latest_result else 0
        history = [item.probabilities.get(label, 0) for item in self._history][-history_width:]
        sparkline = "".join(
            _SPARKLINE_GLYPHS[_quantize_fraction(value, len(_SPARKLINE_GLYPHS) - 1)]
            for value in history
        )
        is_detected = latest_result is not None and label in latest_result.emotions
        return [
            Segment(
                f" {set_cell_size(escape_control_characters(label), label_width)} ",
                _BOLD if is_detected else None,
            ),
            *_render_bar(probability, bar_width, style),
            Segment(
                f" {probability:4.0%}  " if latest_result and latest_result.speech else " " * 7
            ),
            Segment(sparkline.rjust(history_width), style),
        ]

    def render_utterance_line(self, utterance: Result) -> Line:
        minutes, seconds = divmod(int(utterance.start_s), 60)
        return [
            Segment(f" {minutes:2d}:{seconds:02d}  ", _DIM),
            Segment(format_emotions(utterance), self._label_styles.get(utterance.top or "")),
        ]


def _quantize_fraction(fraction: float, max_level: int) -> int:
    return min(max(round(fraction * max_level), 0), max_level)


def _render_bar(fraction: float, width: int, style: Style | None) -> Line:
    filled_width = _quantize_fraction(fraction, width)
    return [Segment("▆" * filled_width, style), Segment("·" * (width - filled_width), _DIM)]
