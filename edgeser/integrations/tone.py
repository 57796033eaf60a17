"""The text that tells an LLM how a user turn sounded."""

from collections.abc import Mapping, Sequence


def format_tone(probabilities: Mapping[str, float], emotions: Sequence[str]) -> str:
    """Return a prefix for a transcript, such as "[tone of voice: anger 62%, disgust 21%] ".

    The prefix is empty if `emotions` is empty, as it is in a result without speech.
    """
    percentages = ", ".join(f"{emotion} {probabilities[emotion]:.0%}" for emotion in emotions)
    return f"[tone of voice: {percentages}] " if emotions else ""
