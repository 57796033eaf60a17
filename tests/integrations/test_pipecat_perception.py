import pytest
from pipecat.classifiers.base_classifier import ClassifierAudio, ClassifierError, YesNoQuestion
from pipecat.expressive.processors.perception_reader import PerceptionReader

from benchmarks.voice_agents.call import TIMEOUT_S, read_sentences
from benchmarks.voice_agents.pipecat_call import PipecatCall
from edgeser import Recognizer
from edgeser.integrations.pipecat_perception import EmotionClassifier, EmotionSource


def create_call(recognizer):
    reader = PerceptionReader(sources=[EmotionSource(recognizer, timeout_s=TIMEOUT_S)])
    return PipecatCall(None, reader=reader)


async def test_reader_adds_signal_to_user_message(recognizer):
    sentence = read_sentences(PipecatCall.sample_rate)[0]
    async with create_call(recognizer) as call:
        await call.speak_turn(sentence)

    probabilities = recognizer.predict(sentence, call.sample_rate).probabilities
    labels = sorted(probabilities, key=probabilities.get, reverse=True)[:2]
    signal = ", ".join(f"{label}={probabilities[label]:.2f}" for label in labels)
    assert call.prompts == [[f"([voice_emotion {signal}]) Sentence 1."]]
    assert call.errors == []


async def test_call_continues_after_inference_error(recognizer, monkeypatch):
    def raise_error(*_):
        raise RuntimeError("injected")

    first, second, _ = read_sentences(PipecatCall.sample_rate)
    async with create_call(recognizer) as call:
        with monkeypatch.context() as patch:
            patch.setattr(Recognizer, "predict", raise_error)
            await call.speak_turn(first)
        await call.speak_turn(second)

    assert call.prompts[0] == ["Sentence 1."]
    assert call.prompts[1][1].startswith("([voice_emotion ")
    (error,) = call.errors
    assert "injected" in error


@pytest.mark.parametrize("sample_rate", [8000, 48_000])
async def test_classifier_agrees_with_predict(recognizer, sample_rate):
    classifier, sentence = EmotionClassifier(recognizer), read_sentences(sample_rate)[0]
    clip = ClassifierAudio(audio=sentence.tobytes(), sample_rate=sample_rate)
    answers = await classifier.choice({}, {"emotion": classifier.question}, inputs=[clip])

    expected = recognizer.predict(sentence, sample_rate)
    assert answers["emotion"].model_dump() == {
        "choice": expected.top,
        "probabilities": expected.probabilities,
        "confidence": expected.confidence,
    }


async def test_classifier_rejects_unanswerable_requests(recognizer):
    classifier = EmotionClassifier(recognizer)
    questions = {"emotion": classifier.question}
    silence = ClassifierAudio(audio=bytes(16_000), sample_rate=16_000)
    with pytest.raises(ClassifierError, match=r"no speech in 0\.5 s"):
        await classifier.ask({}, questions, inputs=[silence])
    with pytest.raises(ClassifierError, match="inputs has 0 items"):
        await classifier.ask({}, questions)
    with pytest.raises(ClassifierError, match="question 'joke' is unsupported"):
        await classifier.ask({}, {"joke": YesNoQuestion(instructions="A joke?")}, inputs=[silence])
