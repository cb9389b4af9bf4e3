"""The worker: load one mode, then answer calls until the engine ends this process."""

import os
import pickle
import socket
import sys
import time
from typing import IO, Any

import msgspec

from thermogate.backends.reply import Reply
from thermogate.backends.worker import cpu, memory
from thermogate.backends.worker.confinement import NetworkGuard, confine
from thermogate.backends.worker.messages import ALLOW_LOOPBACK, REPLY_SIZE, ModeAddress, Verb
from thermogate.contracts.calls import Provider, infer_as
from thermogate.contracts.errors import PluginError, RequestRefusedError, ThermogateError
from thermogate.contracts.runtime import is_local_adapter
from thermogate.registry.discovery import Registry

_MAX_MESSAGE_LENGTH = 1500
# A call this quick has freed only a few MiB. Returning them would slow the next call by a tenth.
_QUICK_CALL_CPU_S = 0.002
_TRIED_THE_NETWORK = (
    "it tried to use the network, which thermogate refuses to a model; download its files "
    "beforehand, and load them from disk"
)


def main(descriptor: int, *, allows_loopback: bool) -> None:
    channel = socket.socket(fileno=descriptor)
    channel.set_inheritable(False)
    channel.setblocking(True)
    network = NetworkGuard(allows_loopback=allows_loopback)
    warning = confine(network)
    inbox = channel.makefile("rb")
    address: ModeAddress = pickle.load(inbox)
    os.environ.update(address.environment)
    try:
        provider = _load(address)
        if warm_up := getattr(provider, "warm_up", None):
            warm_up()
    except (Exception, SystemExit) as error:
        _send(channel, Reply(error=_describe_load_error(error, network)))
        return
    keeps_cache = hasattr(provider, "drop_cache")
    loaded: Reply[Any] = Reply(
        can_measure=hasattr(provider, "measure"),
        keeps_cache=keeps_cache,
        takes_images=getattr(provider, "takes_images", True),
        is_warm=bool(warm_up),
        warning=warning or getattr(provider, "warning", None),
    )
    loaded.cpu_s, loaded.waited_s = cpu.used_and_waited_s()
    _measure_memory(provider, loaded)
    _send(channel, loaded)
    while True:
        cpu_before_s = time.process_time()
        reply, verb = _serve_next(inbox, provider, address.adapter_digest, network)
        if keeps_cache or verb is Verb.REHEARSE:
            _measure_memory(provider, reply)
        elif time.process_time() - cpu_before_s > _QUICK_CALL_CPU_S:
            memory.release_freed_memory()
        _send(channel, reply)


def _load(address: ModeAddress) -> Provider:
    plugin = Registry().named(address.kind, address.plugin, "provider", address.options.source)
    offers = plugin.offers(model=address.model, options=address.options)
    provider: Provider = {offer.name: offer for offer in offers}[address.offer].load()
    if not is_local_adapter(provider.metadata, address.adapter_digest):
        raise ValueError("the loaded model's digests are not the ones that were offered")
    return provider


def _serve_next(
    inbox: IO[bytes], provider: Any, adapter: str, network: NetworkGuard
) -> tuple[Reply[Any], Verb]:
    verb, request, digest = pickle.load(inbox)
    if digest:
        request.__dict__["digest"] = digest  # The engine has hashed it already.
    reply: Reply[Any] = Reply()
    network.forget()
    try:
        match verb:
            case Verb.INFER:
                reply = _answer(provider, request, adapter)
            case Verb.REHEARSE:
                reply = _rehearse(provider, request, adapter)
            case Verb.MEASURE:
                reply.size = provider.measure(request)
            case Verb.DROP_CACHE:
                provider.drop_cache()
    except RequestRefusedError as refusal:
        reply.refusal = str(refusal)[:_MAX_MESSAGE_LENGTH]
        reply.refusal_code = refusal.code
    except (Exception, SystemExit) as error:
        reply.error = _describe_call_error(error, network)
    return reply, verb


def _describe_load_error(error: BaseException, network: NetworkGuard) -> str:
    """No input has reached this process yet, so the message can't hold any."""
    why = str(error) if isinstance(error, ThermogateError) else f"{type(error).__name__}: {error}"
    return _blame_network(why, error, network)


def _describe_call_error(error: BaseException, network: NetworkGuard) -> str:
    """Only a `PluginError`'s message is shown, since any other may hold content."""
    why = str(error) if isinstance(error, PluginError) else f"it raised {type(error).__name__}"
    return _blame_network(why, error, network)


def _blame_network(why: str, error: BaseException, network: NetworkGuard) -> str:
    """Shorten the message, and say so if the cause was a refused use of the network."""
    why = why[:_MAX_MESSAGE_LENGTH]
    return f"{_TRIED_THE_NETWORK} ({why})" if network.is_cause_of(error) else why


def _answer(provider: Provider, request: Any, adapter: str) -> Reply[Any]:
    answer = infer_as(provider, request, adapter)
    return Reply(answer if isinstance(answer, msgspec.Struct) else None)


def _rehearse(provider: Provider, request: Any, adapter: str) -> Reply[Any]:
    memory.reset_peak()
    cpu_before_s, waited_before_s = cpu.used_and_waited_s()
    reply = _answer(_Rehearsing(provider), request, adapter)
    cpu_s, waited_s = cpu.used_and_waited_s()
    reply.cpu_s = cpu_s - cpu_before_s
    reply.waited_s = max(0, waited_s - waited_before_s)
    return reply


def _measure_memory(provider: Provider, reply: Reply[Any]) -> None:
    memory.release_freed_memory()
    reply.resident_bytes, reply.peak_bytes = memory.resident_and_peak()
    if memory_elsewhere := getattr(provider, "memory_elsewhere", None):
        resident_bytes, peak_bytes = memory_elsewhere()
        reply.resident_bytes += resident_bytes
        reply.peak_bytes += peak_bytes


def _send(channel: socket.socket, reply: Reply[Any]) -> None:
    body = msgspec.msgpack.encode(reply)
    channel.sendall(REPLY_SIZE.pack(len(body)) + body)


class _Rehearsing:
    """A provider at its most costly, if it can be asked for that."""

    def __init__(self, provider: Provider) -> None:
        self.metadata = provider.metadata
        self._infer = getattr(provider, "rehearse", provider.infer)

    def infer(self, request: object) -> object:
        return self._infer(request)


if __name__ == "__main__":
    main(int(sys.argv[1]), allows_loopback=ALLOW_LOOPBACK in sys.argv)
