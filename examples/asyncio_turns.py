import asyncio
import sys

import edgeser


async def print_turns():  # Standard input is 8 kHz mu-law: python asyncio_turns.py < call.ulaw
    stream, frame = edgeser.Recognizer().stream(8000, encoding="mulaw", unit="segment"), None
    while frame != b"":
        frame = await asyncio.to_thread(sys.stdin.buffer.read, 160)  # 20 ms, as a socket sends it
        for turn in stream.feed(frame) if frame else stream.flush():
            print(f"{turn.start_s:.2f}-{turn.end_s:.2f} s {turn.top}", flush=True)


asyncio.run(print_turns())
