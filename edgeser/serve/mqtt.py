"""Publishing of results over MQTT."""

import json
import logging
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from typing import Any
from urllib.parse import SplitResult, unquote

from paho.mqtt.client import Client
from paho.mqtt.enums import CallbackAPIVersion
from paho.mqtt.reasoncodes import ReasonCode

from edgeser.result import Result, make_no_speech_result
from edgeser.serve import PASSWORD_VARIABLE
from edgeser.serve.discovery import Device, generate_discovery_messages

_DEFAULT_PORTS = {"mqtt": 1883, "mqtts": 8883}
_MAX_RECONNECT_DELAY_S = 30

_logger = logging.getLogger(__name__)


class MqttPublisher:
    """A non-blocking publisher. Results are dropped while the broker is unreachable."""

    def __init__(self, name: str, labels: Sequence[str]) -> None:
        self._device = Device(name, labels)
        self._last_log_message = ""
        # With a fixed client ID, the broker closes a stale connection when a new one opens. The
        # stale connection's will would otherwise replace the new connection's "online".
        self._client = Client(CallbackAPIVersion.VERSION2, client_id=self._device.identifier)
        self._client.will_set(self._device.status_topic, "offline", retain=True)
        self._client.reconnect_delay_set(max_delay=_MAX_RECONNECT_DELAY_S)
        self._client.on_connect = self._on_connect
        self._client.on_connect_fail = lambda *_: self._log_status(
            "cannot reach the MQTT broker; check --mqtt, and the certificate for mqtts"
        )

    @contextmanager
    def maintain_connection(self, broker_url: SplitResult, password: str | None) -> Iterator[None]:
        """Connect in the background, and reconnect as needed until the context exits."""
        if broker_url.username:
            self._client.username_pw_set(unquote(broker_url.username), password)
        if broker_url.scheme == "mqtts":
            self._client.tls_set()
        port = broker_url.port or _DEFAULT_PORTS[broker_url.scheme]
        self._client.connect_async(broker_url.hostname or "", port)
        self._client.loop_start()
        try:
            yield
        finally:
            self._client.publish(self._device.status_topic, "offline", retain=True)
            self._client.disconnect()
            self._client.loop_stop()

    def publish_result(self, result: Result) -> None:
        # For privacy, results are neither retained nor queued.
        payload = json.dumps(result.to_dict())
        self._reset_sensors()  # A repeated emotion must be a state change too.
        self._client.publish(self._device.sensor_topic, payload)
        # Last, so that the sensors are current when the event triggers an automation.
        self._client.publish(self._device.result_topic, payload)

    def _reset_sensors(self) -> None:
        payload = json.dumps(make_no_speech_result(0.0, 0.0).to_dict())
        self._client.publish(self._device.sensor_topic, payload)

    def _on_connect(self, client: Client, _: Any, __: Any, reason: ReasonCode, ___: Any) -> None:
        if reason.is_failure:
            self._log_status(
                f"the MQTT broker rejected the connection ({reason}); "
                f"check the user and {PASSWORD_VARIABLE}"
            )
            return
        for topic, config in generate_discovery_messages(self._device):
            client.publish(topic, json.dumps(config), retain=True)
        # At "online", Home Assistant restores each sensor's last value as a state change.
        self._reset_sensors()
        client.publish(self._device.status_topic, "online", retain=True)
        self._log_status(f"publishing to {self._device.result_topic}")

    def _log_status(self, message: str) -> None:
        """Log `message` unless it repeats the previous one, as it does on each retry."""
        if message != self._last_log_message:
            self._last_log_message = message
            _logger.warning("%s", message)
