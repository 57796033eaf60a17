"""Streaming on-device speech emotion recognition."""

from edgeser.audio import SAMPLE
from edgeser.errors import AudioError, DataError, DeviceError, EdgeserError, ModelError
from edgeser.formats.segment_file import read_segments
from edgeser.intervals import Interval
from edgeser.recognizer import Recognizer
from edgeser.result import Result
from edgeser.stream import Stream

__all__ = [
    "SAMPLE",
    "AudioError",
    "DataError",
    "DeviceError",
    "EdgeserError",
    "Interval",
    "ModelError",
    "Recognizer",
    "Result",
    "Stream",
    "read_segments",
]
