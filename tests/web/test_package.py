"""The npm package, installed from its tarball outside the checkout, against Python."""

import json
import re
import shutil
import subprocess
import sys

import numpy as np
import pytest
import soxr

from benchmarks.browser import open_blank_page
from edgeser import SAMPLE, Recognizer
from edgeser.model import find_model, list_bundled_models
from edgeser.segments import SegmentOptions
from firmware_notes.golden import make
from firmware_notes.web.server import serve_directory
from firmware_notes.web.site_builder import PACKAGED_MODELS, WEB_DIRECTORY, install_dependencies

TOOL_DIRECTORY = WEB_DIRECTORY / "node_modules/.bin"

# Calls the function on each line of standard input, and prints its value or its error.
EVALUATOR_SCRIPT = """
import { createInterface } from "node:readline";
import { Recognizer } from "edgeser";
import { Resampler } from "./node_modules/edgeser/src/resampler.js";

const recognizers = {};
const loadModel = (path) => (recognizers[path] ??= Recognizer.load(path ?? undefined));
for await (const line of createInterface({ input: process.stdin })) {
  const [source, ...parameters] = JSON.parse(line);
  const response = await (async () => eval(source)(...parameters))().then(
    (value) => ({ value }),
    (error) => ({ error: error.message }),
  );
  console.log(JSON.stringify(response));
}"""
# No call is awaited before the next one, and the caller overwrites each chunk after the call.
STREAM_SCRIPT = """async (path, pcm, rate, options, flushSamples, chunkSize) => {
  const stream = (await loadModel(path)).stream(rate, options);
  const calls = [];
  let offset = 0;
  for (const end of flushSamples) {
    for (; offset < end; offset = Math.min(end, offset + chunkSize)) {
      const integers = pcm.slice(offset, Math.min(end, offset + chunkSize));
      const chunk = Float32Array.from(integers, (sample) => sample / 2 ** 15);
      calls.push(stream.feed(chunk));
      chunk.fill(1);
    }
    calls.push(stream.flush());
  }
  return (await Promise.all(calls)).flat();
}"""
RESAMPLE_SCRIPT = """(samples, rate, sizes) => {
  const resampler = new Resampler(rate, 16000);
  const output = [];
  for (let offset = 0, index = 0; offset < samples.length; index++) {
    const chunk = samples.slice(offset, (offset += sizes[index % sizes.length]));
    output.push(...resampler.feed(Float32Array.from(chunk)));
  }
  return [...output, ...resampler.flush()];
}"""
TYPED_CONSUMER = """
import { Recognizer, type Result, type Stream } from "edgeser";
const recognizer = await Recognizer.load();
const stream: Stream = recognizer.stream(48000, { unit: "segment", pauseS: 1 });
const results: Result[] = await stream.feed(new Int16Array(1));
export const confidence: number = results[0].confidence;
// @ts-expect-error
export const top: string = results[0].top;
// @ts-expect-error
recognizer.stream(48000, { unit: "word" });
// @ts-expect-error
stream.feed(new Uint8Array(1));
"""
MODELS = [
    *((name, "onnx") for name in list_bundled_models()),
    *((name, "wasm") for name in PACKAGED_MODELS),
]


def run_command(directory, *command):
    process = subprocess.run(command, cwd=directory, capture_output=True, text=True)
    assert process.returncode == 0, process.stdout + process.stderr
    return process.stdout


def read_readme_example(heading):
    readme = (WEB_DIRECTORY / "README.md").read_text()
    return re.search(rf"# {heading}\n.*?```js\n(.*?)```", readme, re.DOTALL)[1]


@pytest.fixture(scope="module")
def project(tmp_path_factory, require_program):
    """A project that has installed only the tarball. Packing runs tsc on the sources."""
    npm, directory = require_program("npm"), tmp_path_factory.mktemp("project")
    install_dependencies()
    # Pack a copy, because parallel test processes would write the same declaration files.
    source = tmp_path_factory.mktemp("source") / "web"
    shutil.copytree(WEB_DIRECTORY, source, ignore=shutil.ignore_patterns("node_modules", "build"))
    (source / "node_modules").symlink_to(WEB_DIRECTORY / "node_modules")
    run_command(directory, npm, "pack", source)
    (directory / "package.json").write_text('{"type": "module"}')
    run_command(directory, npm, "install", "--offline", "--no-audit", *directory.glob("*.tgz"))
    return directory


@pytest.fixture(scope="module")
def evaluate(project, tmp_path_factory):
    """A function that calls JavaScript source with arguments, in Node with onnxruntime-web."""
    directory = tmp_path_factory.mktemp("onnx-project")
    shutil.copytree(project / "node_modules", directory / "node_modules")
    onnxruntime = "node_modules/onnxruntime-web"
    (directory / onnxruntime).symlink_to(WEB_DIRECTORY / onnxruntime)
    (directory / "evaluator.mjs").write_text(EVALUATOR_SCRIPT)
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "text": True}
    # Optimising onnxruntime-web's code costs more CPU time than it saves in these short runs.
    command = "node", "--liftoff-only", "evaluator.mjs"
    with subprocess.Popen(command, cwd=directory, **pipes) as process:

        def encode_value(value):
            return value.tolist() if isinstance(value, np.ndarray) else str(value)

        def call_function(*message):
            print(json.dumps(message, default=encode_value), file=process.stdin, flush=True)
            response = json.loads(process.stdout.readline())
            if "error" in response:
                raise RuntimeError(response["error"])
            return response.get("value")

        yield call_function


def get_model_path(name, model_format):
    return (
        find_model(name)
        if model_format == "onnx"
        else f"node_modules/edgeser/src/models/{name}.wasm"
    )


def convert_options(options):
    names = {"pause_s": "pauseS", "speech_threshold": "speechThreshold"}
    names["max_segment_s"] = "maxSegmentS"
    return {"unit": "segment"} | {names[name]: value for name, value in options.items()}


def assert_matches_vectors(results, vectors, tolerance):
    assert len(results) == len(vectors)
    for result, vector in zip(results, vectors, strict=True):
        times = [result[key] for key in ("startS", "endS", "speechS")]
        assert times == pytest.approx([vector[key] for key in ("start_s", "end_s", "speech_s")])
        assert result["confidence"] == pytest.approx(vector["confidence"], abs=tolerance)
        if result["speech"]:
            assert result["probabilities"] == pytest.approx(vector["probabilities"], abs=tolerance)


@pytest.mark.parametrize("name, model_format", MODELS)
def test_hops_and_segments_match_the_golden_vectors(evaluate, name, model_format):
    golden, path = make.read_golden_vectors(name), get_model_path(name, model_format)
    pcm = make.read_input()[: len(golden["hops"]) * golden["hop_samples"]]
    hops = evaluate(STREAM_SCRIPT, path, pcm, 16_000, {}, [len(pcm)], 701)
    for key, golden_key in [("probabilities", "probabilities"), ("speechScore", "speech")]:
        expected = [hop[golden_key] for hop in golden["hops"]]
        actual = [hop[key] for hop in hops]
        np.testing.assert_allclose(actual, expected, rtol=0, atol=golden["tolerance"])

    # `large` is slow, and the cases exercise no model-specific code.
    for case in golden["segment_cases"][: 1 if name == "large" else None]:
        arguments = 16_000, convert_options(case["options"]), case["flush_samples"], 5000
        segments = evaluate(STREAM_SCRIPT, path, make.read_segment_input(), *arguments)
        assert_matches_vectors(segments, case["segments"], golden["tolerance"])


@pytest.mark.parametrize("seed", range(6))
def test_random_segment_options_match_python(evaluate, seed, tmp_path, write_model_variant):
    rng = np.random.default_rng(seed)
    threshold = str(rng.choice([0.5, 0.9, 0.999]))
    path = write_model_variant(tmp_path / "model.onnx", utterance_threshold=threshold)
    pcm = np.roll(make.read_segment_input(), rng.integers(100_000))
    options = SegmentOptions(rng.uniform(0.05, 2), rng.uniform(0.2, 0.9), rng.uniform(0.1, 6))
    flush_samples = [*sorted(rng.integers(len(pcm), size=seed % 3).tolist()), len(pcm)]
    chunk_size = int(10 ** rng.uniform(2, 5))
    arguments = 16_000, convert_options(vars(options)), flush_samples, chunk_size
    actual = evaluate(STREAM_SCRIPT, path, pcm, *arguments)
    expected = make.compute_segments(Recognizer(path), pcm, options, flush_samples)
    vectors = [make.convert_to_vector(result) for result in expected]
    assert_matches_vectors(actual, vectors, make.get_tolerance(path))


def test_default_segment_options_match_python(evaluate):
    sentence = make.read_segment_input()[:19_000]
    pcm = np.concatenate([np.pad(sentence, (0, pause)) for pause in range(4000, 20_000, 2000)])
    actual = evaluate(STREAM_SCRIPT, None, pcm, 16_000, {"unit": "segment"}, [len(pcm)], len(pcm))
    vectors = [make.convert_to_vector(result) for result in Recognizer().segments(pcm, 16_000)]
    assert_matches_vectors(actual, vectors, make.get_tolerance(find_model("default")))


def test_predict_and_hop_fields_match_python(evaluate):
    recognizer, pcm = Recognizer(), make.read_segment_input()[:-12_000]
    script = "async (pcm) => (await loadModel()).predict(Int16Array.from(pcm), 16000)"
    actual = [evaluate(script, pcm), evaluate(script, 0 * pcm[:999])]
    actual += evaluate(STREAM_SCRIPT, None, pcm, 16_000, {}, [len(pcm)], len(pcm))
    expected = [recognizer.predict(audio, 16_000) for audio in (pcm, 0 * pcm[:999])]
    expected += recognizer.timeline(pcm, 16_000)
    vectors = [make.convert_to_vector(result) for result in expected]
    assert_matches_vectors(actual, vectors, make.get_tolerance(recognizer.path))
    assert [(result["speech"], result["top"], tuple(result["emotions"])) for result in actual] == [
        (result.speech, result.top, result.emotions) for result in expected
    ]


@pytest.mark.parametrize("rate", [8_000, 44_100, 48_000])
def test_resampled_input_matches_python(evaluate, rate):
    pcm = soxr.resample(make.read_input(), 16_000, rate)
    script = "async (pcm, rate) => (await loadModel()).predict(Int16Array.from(pcm), rate)"
    actual, expected = evaluate(script, pcm, rate), Recognizer().predict(pcm, rate)
    assert actual["probabilities"] == pytest.approx([*expected.probabilities.values()], abs=0.02)
    assert actual["endS"] == pytest.approx(expected.end_s, abs=1e-4)


@pytest.mark.parametrize("rate", [8_000, 16_000, 22_050, 44_100, 48_000, 96_000])
def test_resampler_preserves_passband_and_rejects_aliases_for_any_chunking(evaluate, rate):
    rng = np.random.default_rng(rate)
    passband_hz = rng.uniform(50, 0.9 * min(rate, 16_000) / 2, 8)
    stopband_hz = rng.uniform(8_000, rate / 2, 8) if rate > 16_000 else []

    def synthesize_tones(frequencies, sample_rate):
        time_s = np.arange(sample_rate // 5) / sample_rate
        return 0.1 * np.sin(2 * np.pi * np.outer(time_s, frequencies)).sum(axis=1)

    samples = synthesize_tones(passband_hz, rate) + synthesize_tones(stopband_hz, rate)
    resampled = evaluate(RESAMPLE_SCRIPT, samples, rate, [len(samples)])
    assert evaluate(RESAMPLE_SCRIPT, samples, rate, [0, 1, 128, 7, 999]) == resampled
    expected = synthesize_tones(passband_hz, 16_000)
    np.testing.assert_allclose(resampled[250:-250], expected[250:-250], atol=2e-4)


@pytest.mark.parametrize(
    "call, message",
    [
        ("stream()", "sampleRate is undefined"),
        ("stream(48)", "sampleRate is 48;"),
        ("stream(8000, {unit: 'word'})", "unit is word"),
        ("stream(8000, {pauseS: 1})", 'pauseS is not an option of unit "hop"'),
        ("segments([], 8000, {pause_s: 1})", "pause_s is not an option"),
        ("segments([], 8000, {pauseS: 0})", "pauseS is 0"),
        ("segments([], 8000, {maxSegmentS: NaN})", "maxSegmentS is NaN"),
        ("segments([], 8000, {speechThreshold: 50})", "speechThreshold is 50"),
        ("predict(Buffer.alloc(4), 8000)", "samples has type Uint8Array"),
        ("predict([], 8000)", "samples is empty"),
        ("predict([0, NaN], 8000)", "samples[1] is NaN"),
        ("predict(Float32Array.of(12000), 8000)", "samples[0] is 12000"),
    ],
)
def test_invalid_argument_is_named(evaluate, call, message):
    with pytest.raises(RuntimeError, match=re.escape(message)):
        evaluate(f"async () => (await loadModel()).{call}")


def test_invalid_model_names_the_cause(evaluate, tmp_path, write_model_variant):
    paths = {
        "newer format": write_model_variant(tmp_path / "a", format_version="2"),
        "not an edgeser model": write_model_variant(tmp_path / "b", format_version=None),
        "invalid labels": write_model_variant(tmp_path / "c", labels="[anger"),
        "no such file": tmp_path / "d",
    }
    for message, path in paths.items():
        with pytest.raises(RuntimeError, match=message):
            evaluate("(path) => Recognizer.load(path)", path)
    for path in (find_model("default"), WEB_DIRECTORY / "src/models/default.wasm", SAMPLE):
        with pytest.raises(RuntimeError, match="file is complete"):
            evaluate(
                "(bytes) => Recognizer.load(Uint8Array.from(bytes))", [*path.read_bytes()[:999]]
            )


def test_onnx_model_without_onnxruntime_says_what_to_install(project):
    script = "(await import('edgeser')).Recognizer.load(process.argv[1]).catch(console.log)"
    output = run_command(project, "node", "--input-type=module", "-e", script, find_model("hcs"))
    assert "needs onnxruntime-web" in output


def test_readme_node_example_prints_the_segments(project):
    (project / "example.js").write_text(read_readme_example("In Node"))
    make.read_segment_input().tofile(project / "call.pcm")
    lines = run_command(project, "node", "example.js").splitlines()
    expected = Recognizer().segments(make.read_segment_input(), 16_000)
    assert [line.split()[2] for line in lines] == [result.top for result in expected] != []


def test_types_accept_valid_calls_and_reject_invalid_ones(project):
    (project / "consumer.ts").write_text(TYPED_CONSUMER)
    options = "--strict", "--noEmit", "--module", "nodenext", "--target", "es2022"
    assert run_command(project, TOOL_DIRECTORY / "tsc", *options, "consumer.ts") == ""


def test_package_runs_in_a_page_without_a_bundler(project, chromium):
    script = """async (pcm) => {
      const { Recognizer } = await import("./node_modules/edgeser/src/index.js");
      return (await Recognizer.load()).segments(Int16Array.from(pcm), 16000);
    }"""
    pcm = make.read_segment_input()[:32_000]
    with serve_directory(project) as url, open_blank_page(chromium, url) as page:
        actual = page.evaluate(script, pcm.tolist())
    vectors = [make.convert_to_vector(result) for result in Recognizer().segments(pcm, 16_000)]
    assert_matches_vectors(actual, vectors, make.get_tolerance(find_model("default")))


def test_compile_command_writes_a_working_model(evaluate, tmp_path, require_program):
    require_program("wasm-ld")
    command = sys.executable, "-m", "firmware_notes.web.compile_model", PACKAGED_MODELS[-1]
    run_command(WEB_DIRECTORY.parents[1], *command, "-o", tmp_path / "model.wasm")
    golden, pcm = make.read_golden_vectors(PACKAGED_MODELS[-1]), make.read_segment_input()
    case = golden["segment_cases"][0]
    arguments = 16_000, convert_options(case["options"]), case["flush_samples"], len(pcm)
    segments = evaluate(STREAM_SCRIPT, tmp_path / "model.wasm", pcm, *arguments)
    assert_matches_vectors(segments, case["segments"], golden["tolerance"])
