"""Parallel inference over files and clips through the runtime."""

from collections.abc import Callable, Sequence
from typing import TypeVar

import numpy as np
from numpy.typing import NDArray

from edgeser import Recognizer, Result
from edgeser.batch import Item, Task, map_files
from edgeser.contract import SAMPLE_RATE
from edgeser.errors import AudioError
from edgeser.progress import track_progress
from edgeser.sources import Audio
from edgeser_training.data.audio import read_clip_audio
from edgeser_training.data.manifest import Clip

T = TypeVar("T")


def map_files_or_raise(
    task: Task[Item, T], recognizer: Recognizer, items: Sequence[Item], description: str
) -> list[T]:
    """Return `task(recognizer, item)` for each path or clip, computed on all cores.

    `task` must be picklable. The first `AudioError` is raised, because skipping an unreadable
    file would bias a score.
    """
    results = []
    for result in track_progress(map_files(task, recognizer, items), description, len(items)):
        if isinstance(result, AudioError):
            raise result
        results.append(result)
    return results


def run_on_clip(method: Callable[[Audio, int | None], T], clip: Clip) -> T:
    """Call `recognizer.predict` or `recognizer.timeline` on the audio of `clip`.

    A segment is decoded into memory, and a whole file is streamed from disk.
    """
    if clip.is_segment:
        return method(read_clip_audio(clip), SAMPLE_RATE)
    return method(clip.audio, None)


def predict_clip(recognizer: Recognizer, clip: Clip) -> NDArray[np.float64]:
    """Return the probabilities [class_count] of `clip`. This is a task for `map_files_or_raise`."""
    return get_probability_row(run_on_clip(recognizer.predict, clip), len(recognizer.labels))


def get_probability_row(result: Result, class_count: int) -> NDArray[np.float64]:
    """Return the probabilities in `result` as [class_count], or zeros if it has no speech."""
    return np.array(list(result.probabilities.values())) if result.speech else np.zeros(class_count)
