"""Model file loading, validation against the model contract, and inference."""

import math
import os
from contextlib import suppress
from pathlib import Path
from typing import Any

import numpy as np

from edgeser.contract import (
    EMBEDDING_TENSOR_NAME,
    FEATURES_TENSOR_NAME,
    INPUTS,
    OUTPUTS,
    SAMPLE_RATE,
    ModelInfo,
)
from edgeser.errors import ModelError
from edgeser.fork_guard import FORK_GUARD
from edgeser.samples import Float32Array

# onnxruntime reads this at import, and edgeser never uses the network.
os.environ.setdefault("ORT_DISABLE_TELEMETRY", "1")

BUNDLED_MODEL_DIRECTORY = Path(__file__).parent / "models"
MAX_FILE_BYTES = 2**31  # The size limit of a protobuf message.
MAX_STATE_FLOATS = 2**24
_MAX_SAMPLES_PER_CALL = 10 * SAMPLE_RATE
_LOG_SEVERITY_FATAL = 4
# The protobuf tags of ValueInfoProto.name, GraphProto.output and ModelProto.graph in onnx.proto.
_OUTPUT_NAME_TAGS = (1 << 3 | 2, 12 << 3 | 2, 7 << 3 | 2)


def list_bundled_models() -> list[str]:
    return sorted(path.stem for path in BUNDLED_MODEL_DIRECTORY.glob("*.onnx"))


def find_model(name_or_path: str | os.PathLike[str]) -> Path:
    if isinstance(name_or_path, str) and name_or_path in list_bundled_models():
        return BUNDLED_MODEL_DIRECTORY / f"{name_or_path}.onnx"
    path = Path(name_or_path)
    if not path.is_file():
        raise ModelError(
            f"{path}: no such model; "
            f"pass an .onnx file or one of: {', '.join(list_bundled_models())}"
        )
    return path


def open_session(model_bytes: bytes) -> Any:
    """Create a single-threaded onnxruntime session without spinning or external data files."""
    import onnxruntime

    onnxruntime.disable_telemetry_events()
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = options.inter_op_num_threads = 1
    options.log_severity_level = _LOG_SEVERITY_FATAL
    options.add_session_config_entry("session.intra_op.allow_spinning", "0")
    # Without this, a graph could load any file under the working directory as external data.
    options.add_session_config_entry(
        "session.model_external_initializers_file_folder_path", os.devnull
    )
    return onnxruntime.InferenceSession(
        model_bytes, options, providers=["CPUExecutionProvider"], enable_fallback=False
    )


class Model:
    """A validated model file. It is stateless, and therefore thread-safe."""

    _output_names: tuple[str, ...] = OUTPUTS

    def __init__(self, path: Path) -> None:
        self.path = path
        self.absolute_path = path.absolute()
        try:
            self._session = self._open_session()
            self.info = ModelInfo.from_metadata(self._session.get_modelmeta().custom_metadata_map)
            self.state_size = _read_state_size(self._session)
        except ModelError as error:
            raise ModelError(f"{path}: {error}") from error.__cause__
        except UnicodeDecodeError as error:
            raise ModelError(f"{path}: the model's metadata is corrupt; copy it again") from error
        self._row_width: int | None = len(self.info.labels)
        hop_samples = self.info.hop_samples
        hops_per_call = max(1, min(self.info.max_hops, _MAX_SAMPLES_PER_CALL // hop_samples))
        self.samples_per_call = hop_samples * hops_per_call

    def _open_session(self) -> Any:
        return _load_session(self.path)

    def create_state(self) -> Float32Array:
        return np.zeros(self.state_size, np.float32)

    def run(
        self, audio: Float32Array, state: Float32Array
    ) -> tuple[list[list[float]], list[float], Float32Array]:
        """Return probabilities [hops][labels], speech scores [hops] and the next state.

        The length of `audio` must be a multiple of `info.hop_samples`.
        """
        try:
            with FORK_GUARD:
                rows, speech, next_state = self._session.run(
                    self._output_names, {"audio": audio, "state": state}
                )
        except Exception as error:  # onnxruntime's exceptions have no narrower base class.
            raise self._create_error("failed during inference") from error
        hop_count = len(audio) // self.info.hop_samples
        row_shape = hop_count, self._row_width or rows.size // hop_count
        if (rows.shape, speech.shape, next_state.shape) != (row_shape, (hop_count,), state.shape):
            raise self._create_error("returned outputs of the wrong shape")
        # For arrays this small, lists are several times faster than numpy.
        hop_rows, speech_scores = rows.tolist(), speech.tolist()
        if not math.isfinite(sum(map(sum, hop_rows)) + sum(speech_scores)):
            raise self._create_error("returned NaN or infinite outputs")
        return hop_rows, speech_scores, next_state

    def _create_error(self, reason: str) -> ModelError:
        return ModelError(f"{self.path}: the model {reason}; copy or export it again")


class EmbeddingModel(Model):
    """A model whose `run` returns the classifier's input in place of the probabilities."""

    def __init__(self, path: Path) -> None:
        super().__init__(path)
        self._row_width = None

    def _open_session(self) -> Any:
        for name in (EMBEDDING_TENSOR_NAME, FEATURES_TENSOR_NAME):
            with suppress(ModelError):
                self._output_names = (name, *OUTPUTS[1:])
                return _load_session(self.path, _encode_graph_output(name))
        raise ModelError(
            f"the graph has no tensor named {EMBEDDING_TENSOR_NAME} or {FEATURES_TENSOR_NAME}; "
            "embed requires a bundled model, or one from `edgeser train`"
        )


def _encode_graph_output(name: str) -> bytes:
    """Return bytes that, appended to a model file, make the tensor `name` a graph output.

    Protobuf merges concatenated messages. `name` must be short enough for one-byte lengths.
    """
    message = name.encode()
    for tag in _OUTPUT_NAME_TAGS:
        message = bytes([tag, len(message)]) + message
    return message


def _load_session(path: Path, appended_bytes: bytes = b"") -> Any:
    if path.stat().st_size >= MAX_FILE_BYTES:
        raise ModelError("the file exceeds the 2 GB limit of ONNX; export a smaller model")
    model_bytes = path.read_bytes() + appended_bytes
    try:
        with FORK_GUARD:
            return open_session(model_bytes)
    except ImportError:
        raise
    except Exception as error:  # onnxruntime's exceptions have no narrower base class.
        if "IR version" in str(error) or "opset" in str(error):
            message = "the model is newer than this onnxruntime; upgrade onnxruntime"
        else:
            message = "not a complete, self-contained ONNX model; copy or export it again"
        raise ModelError(message) from error


def _read_state_size(session: Any) -> int:
    inputs = {tensor.name: tensor for tensor in session.get_inputs()}
    outputs = {tensor.name: tensor for tensor in session.get_outputs()}
    if set(inputs) == set(INPUTS) and set(outputs) >= set(OUTPUTS):
        tensor_types = {
            tensor.type for tensor in [*inputs.values(), *map(outputs.__getitem__, OUTPUTS)]
        }
        match inputs["state"].shape:
            case [int(size)] if size <= MAX_STATE_FLOATS and tensor_types == {"tensor(float)"}:
                return size
    raise ModelError("the model's inputs and outputs violate edgeser's contract; export it again")
