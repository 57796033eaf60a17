"""Compile a model to WebAssembly, through its C export, so that it runs without onnxruntime-web.

Without arguments, it rewrites the compiled models of the npm package.
"""

import argparse
import json
import sys
import tempfile
from pathlib import Path

from edgeser import EdgeserError
from edgeser.atomic import write_atomically
from edgeser.cli import print_error
from edgeser.model import Model, find_model
from edgeser_export.c_source import export_c
from firmware_notes.web.site_builder import (
    COMPILED_MODEL_DIRECTORY,
    PACKAGED_MODELS,
    compute_digest,
    run_program,
)

_BUFFER_NAMES = ("audio", "state", "probabilities", "speech")
_HOST_SOURCE = """#include <string.h>
#include "model.h"

float audio_buffer[EDGESER_HOP_SAMPLES], state_buffer[EDGESER_STATE_SIZE];
float probabilities_buffer[EDGESER_LABEL_COUNT], speech_buffer;
static float next_state[EDGESER_STATE_SIZE];
static edgeser_scratch scratch;

void run_hop(void) {
    edgeser_step(audio_buffer, state_buffer, probabilities_buffer, &speech_buffer, next_state,
                 &scratch);
    memcpy(state_buffer, next_state, sizeof next_state);
}
"""
_CLANG_FLAGS = (
    *("--target=wasm32-wasi", "-O3", "-msimd128", "-mbulk-memory", "-mnontrapping-fptoint"),
    *("-nostartfiles", "-Wl,--no-entry,--strip-all,--stack-first,--export=run_hop"),
    *(f"-Wl,--export={name}_buffer" for name in _BUFFER_NAMES),
)


def compile_model(name_or_path: str | Path, output_path: Path) -> None:
    """Write the model as a module with no imports, and its metadata in a custom section."""
    if output_path.suffix != ".wasm":
        raise EdgeserError(f"the output's name must end in .wasm, got {output_path}")
    model = Model(find_model(name_or_path))
    if output_path.exists() and output_path.samefile(model.path):
        raise EdgeserError(f"{output_path} is the input model; choose another output name")
    metadata = {
        key: value
        for key, value in model.info.to_metadata().items()
        if not key.startswith("training_")  # These lists are long, and only training reads them.
    }
    metadata |= {"state_size": str(model.state_size), "source_sha256": compute_digest(model.path)}
    with tempfile.TemporaryDirectory() as directory:
        model_source, host_source, module = (
            Path(directory, name) for name in ("model.c", "host.c", "model.wasm")
        )
        export_c(model.path, model_source)
        host_source.write_text(_HOST_SOURCE)
        run_program("clang", *_CLANG_FLAGS, model_source, host_source, "-o", module)
        section = _encode_custom_section("edgeser", json.dumps(metadata))
        with write_atomically(output_path) as temporary_path:
            temporary_path.write_bytes(module.read_bytes() + section)


def _encode_custom_section(name: str, text: str) -> bytes:
    return b"\0" + _prefix_with_length(_prefix_with_length(name.encode()) + text.encode())


def _prefix_with_length(payload: bytes) -> bytes:
    """Return `payload` after its length as unsigned LEB128."""
    prefix, length = bytearray(), len(payload)
    while length >= 128:
        prefix.append(128 | length % 128)
        length //= 128
    return bytes([*prefix, length]) + payload


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("model", nargs="?", help="a name or an .onnx file")
    parser.add_argument("-o", "--output", type=Path, help="the .wasm file to write")
    args = parser.parse_args()
    if (args.model is None) != (args.output is None):
        parser.error("give both a model and --output, or neither")
    outputs = {name: COMPILED_MODEL_DIRECTORY / f"{name}.wasm" for name in PACKAGED_MODELS}
    try:
        for name, output_path in ({args.model: args.output} if args.model else outputs).items():
            compile_model(name, output_path)
            print(f"Wrote {output_path} ({output_path.stat().st_size} bytes)")
    except (EdgeserError, OSError) as error:
        print_error(error)
        return 1
    return 0


if __name__ == "__main__":
    sys.exit(main())
