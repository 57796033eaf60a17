"""Home Assistant's MQTT discovery messages: an event entity, and sensors for display."""

import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Any

# Home Assistant ignores an empty rendering, so an utterance without speech fires no event.
_EVENT_TEMPLATE = (
    "{{ dict(value_json, event_type=value_json.top) | tojson if value_json.speech else '' }}"
)


@dataclass(frozen=True)
class Device:
    """One proxy's identity in MQTT."""

    name: str
    labels: Sequence[str]

    @property
    def identifier(self) -> str:
        return f"edgeser_{self.name}"

    @property
    def result_topic(self) -> str:
        return f"edgeser/{self.name}/utterance"

    @property
    def sensor_topic(self) -> str:
        return f"edgeser/{self.name}/sensors"

    @property
    def status_topic(self) -> str:
        return f"edgeser/{self.name}/status"


def generate_discovery_messages(device: Device) -> Iterator[tuple[str, dict[str, Any]]]:
    """Yield the topic and the payload that declare each entity of `device`."""
    for component, key, config in _generate_entity_configs(device):
        common_config = {
            "unique_id": f"{device.identifier}_{key}",
            "availability_topic": device.status_topic,
            "device": {"identifiers": [device.identifier], "name": f"edgeser {device.name}"},
        }
        yield f"homeassistant/{component}/{device.identifier}/{key}/config", common_config | config


def _generate_entity_configs(device: Device) -> Iterator[tuple[str, str, dict[str, Any]]]:
    """Yield each entity's component, key and config. Home Assistant displays None as "unknown"."""
    display_config = {"name": "Emotion", "icon": "mdi:account-voice"}
    event_config = {
        "state_topic": device.result_topic,
        "event_types": list(device.labels),
        "value_template": _EVENT_TEMPLATE,
    }
    yield "event", "emotion", {**display_config, **event_config}
    top_label_config = {
        "state_topic": device.sensor_topic,
        "value_template": "{{ value_json.top }}",
        "json_attributes_topic": device.sensor_topic,
    }
    yield "sensor", "emotion", display_config | top_label_config
    for label in device.labels:
        # Labels are user input, so escape them for the topic and for the Jinja template.
        key = re.sub(r"[^a-zA-Z0-9]", lambda char: f"-{ord(char[0]):x}-", label)
        escaped_label = re.sub(r"[^a-zA-Z0-9]", lambda char: f"\\U{ord(char[0]):08x}", label)
        percent_expression = f"(100 * value_json.probabilities['{escaped_label}']) | round(1)"
        probability_config = {
            "name": label,
            "state_topic": device.sensor_topic,
            "unit_of_measurement": "%",
            "value_template": f"{{{{ {percent_expression} if value_json.speech else None }}}}",
        }
        yield "sensor", f"share_{key}", probability_config
