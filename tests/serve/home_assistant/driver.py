"""Run Home Assistant Core in its own environment: python driver.py CONFIG_DIRECTORY

Each line of standard input is a JSON list of a `Driver` method's name and arguments, and each line
of standard output is its JSON result. Home Assistant's `hass` command always loads zeroconf,
analytics and the frontend, so this script performs its start-up steps for fewer integrations.
"""

import asyncio
import json
import logging
import sys
from pathlib import Path
from unittest import mock

from homeassistant import bootstrap, config, config_entries, core, loader, setup
from homeassistant.core_config import async_process_ha_core_config
from homeassistant.helpers.json import json_dumps

LOOPBACK = "127.0.0.1"
DOMAINS = ("mqtt", "wyoming", "event", "sensor", "automation")
CHUNK_BYTES = 320
TRAILING_SILENCE_BYTES = 20 * 32_000


def check_socket_address(event, arguments):
    """An audit hook that confines Home Assistant to the loopback interface."""
    if event not in ("socket.bind", "socket.connect", "socket.sendto"):
        return
    address = arguments[1]
    is_client_bind = event == "socket.bind" and address == ("", 0)  # paho, before it connects.
    if address[0] != LOOPBACK and not is_client_bind:
        logging.error("refused %s to %s", event, address)
        raise PermissionError(f"{event} to {address} is not on {LOOPBACK}")


async def start_home_assistant(directory):
    # Stored HTTP settings would replace those of configuration.yaml.
    Path(directory, ".storage/http").unlink(missing_ok=True)
    hass = core.HomeAssistant(directory)
    loader.async_setup(hass)
    hass.config.skip_pip = True
    settings = await config.async_hass_config_yaml(hass)
    hass.config_entries = config_entries.ConfigEntries(hass, settings)
    await loader.async_get_custom_components(hass)
    assert await bootstrap.async_load_base_functionality(hass)
    for domain in sorted(bootstrap.CORE_INTEGRATIONS):
        assert await setup.async_setup_component(hass, domain, settings), domain
    await async_process_ha_core_config(hass, {})
    # The HTTP integration finds its own address by routing to a public one.
    with mock.patch("homeassistant.components.http.async_get_source_ip", return_value=LOOPBACK):
        for domain in ("http", *DOMAINS):
            assert await setup.async_setup_component(hass, domain, settings), domain
    return hass


class Driver:
    def __init__(self, hass):
        self.hass = hass

    async def add_integration(self, domain, *form_inputs):
        """Complete a config flow, as the web interface does."""
        flows = self.hass.config_entries.flow
        step = await flows.async_init(domain, context={"source": "user"})
        for form_input in form_inputs:
            step = await flows.async_configure(step["flow_id"], form_input)
        assert step["type"] == "create_entry", step
        await self.hass.async_block_till_done()

    async def get_states(self):
        await self.hass.async_block_till_done()
        return {state.entity_id: state.as_dict() for state in self.hass.states.async_all()}

    async def get_notifications(self):
        await self.hass.async_block_till_done()
        notifications = self.hass.data.get("persistent_notification", {})
        return [notification["message"] for notification in notifications.values()]

    async def run_assist_pipeline(self, stt_entity_id, pcm_path):
        """Stream 16 kHz PCM and then silence, as a satellite does, and return the transcripts."""
        from homeassistant.components import assist_pipeline, stt

        async def generate_chunks():
            pcm = Path(pcm_path).read_bytes() + bytes(TRAILING_SILENCE_BYTES)
            for start in range(0, len(pcm), CHUNK_BYTES):
                yield pcm[start : start + CHUNK_BYTES]
                await asyncio.sleep(0.005)

        pipeline = assist_pipeline.async_get_pipeline(self.hass)
        await assist_pipeline.async_update_pipeline(
            self.hass, pipeline, stt_engine=stt_entity_id, stt_language="en"
        )
        events = []
        await assist_pipeline.async_pipeline_from_audio_stream(
            self.hass,
            context=core.Context(),
            event_callback=events.append,
            stt_metadata=stt.SpeechMetadata(
                "en",
                stt.AudioFormats.WAV,
                stt.AudioCodecs.PCM,
                stt.AudioBitRates.BITRATE_16,
                stt.AudioSampleRates.SAMPLERATE_16000,
                stt.AudioChannels.CHANNEL_MONO,
            ),
            stt_stream=generate_chunks(),
            end_stage=assist_pipeline.PipelineStage.STT,
        )
        assert not [event for event in events if event.type == "error"], events
        return [event.data["stt_output"]["text"] for event in events if event.type == "stt-end"]


async def main():
    hass = await start_home_assistant(sys.argv[1])
    try:
        await hass.async_start()
        driver = Driver(hass)
        while line := await asyncio.to_thread(sys.stdin.readline):
            method_name, *arguments = json.loads(line)
            print(json_dumps(await getattr(driver, method_name)(*arguments)), flush=True)
    finally:
        await hass.async_stop(force=True)


if __name__ == "__main__":
    logging.basicConfig(level=logging.WARNING)
    sys.addaudithook(check_socket_address)
    asyncio.run(main())
