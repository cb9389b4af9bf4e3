"""What plugins offer. Hooks run once to collect these; each request then goes straight to them."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Collection, Mapping, Sequence
from pathlib import Path
from typing import Any

from msgspec import Struct

from thermogate.contracts.calls import Provider
from thermogate.contracts.chat import ChatFeature, Detail
from thermogate.contracts.modes import Modality, ModalityCapability
from thermogate.contracts.readings import PlatformObservation
from thermogate.contracts.runtime import LocalProviderMetadata
from thermogate.contracts.sizes import PreprocessingPlan


class Host(Struct, frozen=True):
    """What a sensor is given: the clock to stamp with, and where `sys` and `proc` are."""

    clock: Callable[[], float]
    root: Path = Path("/")

    def why_not_live(self) -> str | None:
        """What `unavailable` should return in a sensor that can only query the running system."""
        return None if self.root == Path("/") else "it can't read a captured tree"


class SensorDetail(Struct, frozen=True):
    """One thing that a sensor reads or ignores, as `status` shows it."""

    name: str
    used: bool
    note: str = ""
    """Where its limit came from, why it was ignored, or why it could not be read."""
    temperature_c: float | None = None
    limit_c: float | None = None
    available_bytes: int | None = None


class Offer:
    """Something that a plugin offers. Making one is cheap and loads no model runtime."""

    name: str
    synthetic: bool = False
    """A synthetic offer is used only when a task names its plugin, and results say so."""
    on_accelerator: bool = False
    """Whether it is a model that runs on a GPU or NPU, or a sensor that reads only one.

    Such a sensor's memory and heat monitoring count only for the modes on its GPU.
    """

    def unavailable(self) -> str | None:
        """Why this can't serve this host; `None` if it can."""
        return None


class Sensor(Offer, ABC):
    """A source of readings. What it says it measures, it must report, or work is held."""

    measures_heat: bool = True
    measures_memory: bool = False
    gpu_index: int = 0
    """With `on_accelerator`: the number that a task's `device` names it by."""
    gpu_model: str = ""
    """A record that was measured on a GPU of another model is stale."""
    gpu_environment: Mapping[str, str] = {}
    """The variables that make a worker use only this GPU. `-1` in each must hide every GPU."""
    has_integrated_gpu: bool = False
    """Whether the chip that it reads has a GPU, which shares its heat and the host's RAM."""

    @abstractmethod
    def observe(self) -> PlatformObservation:
        """Read now, and stamp with the host's clock. What can't be read is `None`."""

    def details(self) -> Sequence[SensorDetail]:
        """What lies behind the latest reading."""
        return ()

    def explain(self) -> str:
        """What a person should know when heat refuses or holds work."""
        return ""

    def capture(self) -> Mapping[str, str]:
        """The files that give this reading under another root: their paths and their text."""
        return {}

    def subscribe(self, notify: Callable[[PlatformObservation], None]) -> Callable[[], None]:
        """Call `notify`, from any thread, when the platform itself announces a change.

        Returns the function that unsubscribes.
        """
        return lambda: None

    def note_work(self, working: bool) -> None:
        """A model has started or stopped working. Only a simulated device needs telling."""

    def close(self) -> None:
        """Give back whatever was opened or subscribed to."""


class ProviderOffer(Offer, ABC):
    """One mode: a model with its settings. Only `load` runs in the worker."""

    rank: int = 100
    """Lower is better. It orders the ladder when the task doesn't."""
    family: str | None = None
    """Offers of one family run one model to the same effect, so a ladder takes only one."""
    takes_images: bool = True
    """False for a text model: it is qualified on text, and a request with an image is refused."""
    takes_text: bool = False
    """Whether an image mode also answers a `TextRequest`."""
    takes: Collection[ChatFeature] = ()
    """With any of these, it is given `ChatRequest`s that ask for no others: see `ChatProvider`."""
    adapts_detail: bool = False
    """Whether it tiles an `auto` image by its `legible_edge`, which the engine then measures."""
    is_function: bool = False
    """Whether it maps one full-size image to a JSON value. It is given `FunctionRequest`s."""
    takes_hint: bool = False
    """Whether a speech mode uses a `SpeechRequest`'s `prompt`."""
    takes_jpeg: bool = False
    """Whether it is given a JPEG file itself, in place of pixels, if that needs no preparing."""
    takes_weights: bool = False
    """Whether its record is bound to the files in `Options.weights`."""
    uses_loopback: bool = False
    """Whether its worker talks to a server on this host over IP, and so may open IP sockets."""
    can_pause: bool = True
    """False if the work is done outside the worker's process tree, so heat can only end a call."""
    starts_processes: bool = False
    """Whether its model may start processes, which are then measured, paused and ended with it."""
    load_timeout_advice: str = ""
    """What to tell the user if it is still loading after `patience.max_load_s`."""
    runtime_version: str = ""
    """A qualification record goes stale when this changes."""
    capabilities: Sequence[ModalityCapability] = (ModalityCapability(Modality.IMAGE),)
    """Declare `Modality.AUDIO` to be given `SpeechRequest`s."""
    languages: Sequence[str] = ("en",)
    """The languages that a screener supports, as ISO 639-1 codes."""

    @abstractmethod
    def metadata(self) -> LocalProviderMetadata:
        """The digests that the loaded provider will declare."""

    @abstractmethod
    def load(self) -> Provider:
        """Import the runtime and load the model, without the network.

        The provider may also have `rehearse(request)`: like `infer`, but it doesn't stop before
        the prompt's token cap. Qualification uses that if it exists. If the provider has
        `warm_up()`, that is called after loading, in place of a first small request.
        """

    def unload(self) -> None:
        """Free what the model holds outside its worker. Called once that has ended."""

    def is_fetched(self) -> bool:
        """Whether the model's files are on this host."""
        return True

    def fetch(self) -> None:
        """Download and prepare the model. The one method that may use the network."""

    def variants(self) -> Sequence[Mapping[str, Any]]:
        """Other options that suit this host, for tuning to try. They keep the offer's name."""
        return ()

    def geometry(self, width: int, height: int) -> PreprocessingPlan:
        """The pixels and tiles that the model really gets for an image of this size."""
        return PreprocessingPlan(width, height, tile_size=512)

    def count_tiles(self, width: int, height: int, detail: Detail) -> int:
        """An image's tiles, for a plan, which loads no model. The default uses `geometry`."""
        return 1 if detail == "low" else self.geometry(width, height).tile_count

    def count_tiles_for_print(self, width: int, height: int, legible_edge: int) -> int:
        """With `adapts_detail`: an `auto` image's tiles. The default is an upper bound."""
        return self.count_tiles(width, height, "high" if legible_edge else "low")

    def count_tokens(self, text: str) -> int:
        """A text's tokens, for a plan. The default is an upper bound: one for each byte."""
        return len(text.encode())

    def weight_bytes(self) -> int:
        """The size of the weights once loaded; 0 if unknown."""
        return 0

    def least_bytes(self) -> int:
        """The minimum memory for a worker to run this. With less free, the mode isn't tried."""
        return self.weight_bytes()


class ScreenerOffer(ProviderOffer, ABC):
    """A mode whose provider answers `ScreenRequest`s. A gate takes it as an audio mode."""

    capabilities: Sequence[ModalityCapability] = (ModalityCapability(Modality.AUDIO),)
