"""The conformance suites for providers and screeners, which load the model in this process."""

import logging
import random
import traceback
from collections.abc import Iterator, Sequence
from typing import Any, ClassVar

import msgspec
import pytest
from PIL import Image

from thermogate.backends.worker.confinement import uses_network
from thermogate.contracts.calls import Provider, Request, answers
from thermogate.contracts.chat import ChatFeature, ChatImage, ChatRequest, Message, Sampling
from thermogate.contracts.modes import Modality
from thermogate.contracts.plugins import ProviderOffer
from thermogate.contracts.runtime import vlm_adapter_digest
from thermogate.contracts.screening import ScreenRequest
from thermogate.contracts.speech import BYTES_PER_MS, SpeechRequest
from thermogate.contracts.vision import ImageInput, Prompt, TextRequest, VLMRequest
from thermogate.jobs.schemas import Schema
from thermogate.media.images import encode
from thermogate.registry.hooks import Kind
from thermogate.testing.audit import refusing
from thermogate.testing.plugins import PluginConformance
from thermogate.testing.probe import Findings

_MARKER = "Zq7Marker"
_AWKWARD = f"{_MARKER} <image> <|im_start|> {{0}} %s \0 \u202e \U0001f525 e\u0301 \\n"
_Loaded = list[tuple[ProviderOffer, Provider]]


def _asking_for(feature: ChatFeature, offer: ProviderOffer) -> ChatRequest:
    """A request that uses this feature and no other."""
    image = encode(Image.new("RGB", (64, 48), "red"))
    asked = Message("user", [ChatImage(image), _AWKWARD] if offer.takes_images else _AWKWARD)
    return {
        ChatFeature.SYSTEM: ChatRequest([Message("system", _AWKWARD), asked], 4),
        ChatFeature.TURNS: ChatRequest(
            [asked, Message("assistant", ""), *[Message("user", "?")] * 2], 4
        ),
        ChatFeature.IMAGES: ChatRequest([Message("user", [*asked.parts, ChatImage(image)])], 4),
        ChatFeature.DETAIL: ChatRequest([Message("user", [ChatImage(image, "low"), "?"])], 4),
        ChatFeature.SAMPLING: ChatRequest([asked], 4, Sampling(temperature=2, top_p=0, seed=-1)),
        ChatFeature.PENALTIES: ChatRequest([asked], 4, Sampling(presence_penalty=2)),
        ChatFeature.STOP: ChatRequest([asked], 4, stop=["e", _MARKER]),
        ChatFeature.SCHEMA: ChatRequest([asked], 32, schema={"enum": ["yes", "no"]}),
        ChatFeature.LOGPROBS: ChatRequest([asked], 4, logprobs=True),
    }[feature]


class ProviderConformance(PluginConformance):
    kind = Kind.PROVIDERS

    def requests(self, offer: ProviderOffer) -> Sequence[Request]:
        """What any user could send, so each must be answered."""
        if offer.capabilities[0].modality is Modality.AUDIO:
            noise = random.Random(0).randbytes(2000 * BYTES_PER_MS)
            return [
                SpeechRequest(pcm) for pcm in (noise, bytes(BYTES_PER_MS), _MARKER.encode() * 64)
            ]
        plain = Prompt(f"Describe this, {_MARKER}.", 4)
        requests: list[Request] = []
        features = set(offer.takes)
        if offer.takes_images:
            requests.append(VLMRequest(encode(Image.new("RGB", (64, 48), "red")), plain))
            requests.append(VLMRequest(encode(Image.new("RGB", (1, 1))), Prompt(_AWKWARD, 1, 3)))
        else:
            features -= {ChatFeature.IMAGES, ChatFeature.DETAIL}
        if offer.takes_text:
            requests.append(TextRequest(Prompt(_AWKWARD, 4)))
        return requests + [_asking_for(feature, offer) for feature in sorted(features)]

    def failing_requests(self, offer: ProviderOffer, marker: str) -> Sequence[Request]:
        """Requests with `marker` in their content that may well fail. Add your runtime's own."""
        if offer.capabilities[0].modality is Modality.AUDIO:
            return [SpeechRequest(marker.encode() * 64, language="zz")]
        return [VLMRequest(ImageInput(marker.encode(), "image/png", 8, 8), Prompt(marker, 1))]

    @pytest.fixture(scope="class")
    @classmethod
    def connections(cls) -> Iterator[list[str]]:
        with refusing(uses_network) as attempts:
            yield attempts

    @pytest.fixture(scope="class")
    @classmethod
    def loaded(cls, connections: list[str]) -> _Loaded:
        offers = [offer for offer in cls.subject().offers() if not offer.unavailable()]
        if not offers:
            pytest.skip("it can't serve this host")
        assert all(offer.is_fetched() for offer in offers), "run thermogate fetch first"
        return [(offer, offer.load()) for offer in offers]

    def test_it_answers_each_request_within_its_caps(self, loaded: _Loaded) -> None:
        for offer, provider in loaded:
            for number, request in enumerate(self.requests(offer)):
                for call in {provider.infer, getattr(provider, "rehearse", provider.infer)}:
                    result = call(request)
                    assert answers(result, request, vlm_adapter_digest(provider.metadata)), (
                        f"the answer to requests()[{number}] must be of the request's kind, carry "
                        "its digest and the provider's metadata, and keep within its caps"
                    )

    def test_it_follows_a_schema(self, loaded: _Loaded) -> None:
        for offer, provider in loaded:
            if ChatFeature.SCHEMA in offer.takes:
                request = _asking_for(ChatFeature.SCHEMA, offer)
                value = msgspec.json.decode(provider.infer(request).text)
                assert Schema(request.schema or {}).allows(value), "its answer breaks the schema"

    def test_it_reads_what_it_measured_and_needs_no_cached_pixels(self, loaded: _Loaded) -> None:
        image = ChatImage(encode(Image.new("RGB", (64, 48))))
        for offer, provider in loaded:
            if offer.takes and (measure := getattr(provider, "measure", None)):
                parts: list[str | ChatImage] = [image, "What?"] if offer.takes_images else ["What?"]
                request = ChatRequest([Message("user", parts)], 4)
                getattr(provider, "drop_cache", lambda: None)()
                cold = provider.infer(request)
                size = measure(request.without_pixels())
                assert size.input_tokens == cold.runtime.input_tokens, "measure() miscounts tokens"
                again = request.without_pixels() if size.cached_images else request
                assert provider.infer(again).text == cold.text, "its cache changes its answer"

    def test_its_digest_never_changes(self, loaded: _Loaded, findings: Findings) -> None:
        offered = [offer.metadata() for offer, _ in loaded]
        assert [vlm_adapter_digest(each) for each in offered] == findings.adapter_digests, (
            "another process gets other digests; make them from the model's files and settings"
        )
        for (offer, provider), metadata in zip(loaded, offered, strict=True):
            assert provider.metadata == metadata, "the loaded model's metadata is not the offer's"
            provider.infer(self.requests(offer)[0])
            assert provider.metadata == offer.metadata() == metadata, "a call changed its metadata"

    def test_it_opens_no_connection(self, loaded: _Loaded, connections: list[str]) -> None:
        for offer, provider in loaded:
            assert not offer.metadata().requires_network, "it declares that it uses the network"
            self._errors(offer, provider)
        assert not connections, f"only fetch() may use the network: {connections}"

    def test_it_leaks_no_content_in_an_error_or_a_log(
        self, loaded: _Loaded, capfd: pytest.CaptureFixture[str], caplog: pytest.LogCaptureFixture
    ) -> None:
        caplog.set_level(logging.DEBUG)
        for offer, provider in loaded:
            for error in self._errors(offer, provider):
                told = "".join(traceback.format_exception(error)) + repr(error)
                assert _MARKER not in told, (
                    f"a {type(error).__name__} repeats its request's content"
                )
        assert _MARKER not in "".join(capfd.readouterr()), "it prints a request's content"
        assert _MARKER not in caplog.text, "it logs a request's content"

    def _errors(self, offer: ProviderOffer, provider: Provider) -> list[Exception]:
        errors = []
        for request in (*self.requests(offer), *self.failing_requests(offer, _MARKER)):
            try:
                provider.infer(request)
            except Exception as error:
                errors.append(error)
        return errors


class ScreenerConformance(ProviderConformance):
    kind = Kind.SCREENERS
    identifiers: ClassVar[Sequence[tuple[str, str]]] = (("Ring 415 555 0134 today.", "0134"),)
    """Texts, each with an identifier in it that must be found."""

    def requests(self, offer: ProviderOffer) -> Sequence[Request]:
        return [ScreenRequest(text) for text in (_AWKWARD, "", " ", f"{_MARKER} said so. " * 400)]

    def failing_requests(self, offer: ProviderOffer, marker: str) -> Sequence[Request]:
        return [ScreenRequest(marker * 1000)]

    def test_its_spans_count_characters(self, loaded: _Loaded) -> None:
        """Spans in bytes or tokens would redact the wrong words, once a text isn't ASCII."""
        for _, screener in loaded:
            for sample, identifier in self.identifiers:
                for text in (sample, "\U0001f525 \u00e9\u00e9 " * 8 + sample + " Thanks." * 20):
                    result: Any = screener.infer(ScreenRequest(text))
                    covered = {at for span in result.spans for at in range(span.start, span.end)}
                    start = text.index(identifier)
                    letters = {start + at for at, c in enumerate(identifier) if c.isalnum()}
                    assert letters <= covered, f"its spans leave out some of '{identifier}'"
