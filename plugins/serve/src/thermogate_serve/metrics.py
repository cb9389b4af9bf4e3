"""`/metrics`. Every label comes from a fixed list, and a mode is only ever its index."""

import math

from prometheus_client import CollectorRegistry, Counter, Gauge, Histogram, generate_latest

import thermogate as tg

_SECONDS = (0.01, 0.025, 0.05, 0.1, 0.25, 0.5, 1, 2, 4, 8, 15, 30, 60, 120, 300)
_GAUGES = {
    "ready": "1 if new work would be admitted.",
    "queued_requests": "Requests that are arriving, waiting or running.",
    "modes": "The length of the ladder.",
    "mode_floor": "The index of the best mode still allowed.",
    "thermal_state": "0 nominal, 1 fair, 2 serious, 3 critical; NaN if unknown or unmonitored.",
    "headroom_celsius": "Degrees left before throttling; NaN if unknown.",
    "memory_pressure": "0 normal, 1 warning, 2 critical; NaN if unknown.",
    "available_bytes": "Memory that may still be taken; NaN if unknown.",
}


class Metrics:
    def __init__(self) -> None:
        self._registry = registry = CollectorRegistry()
        self._requests = Counter(
            "thermogate_requests",
            "Requests, by how they ended.",
            ("endpoint", "reason"),
            registry=registry,
        )
        self._seconds = Histogram(
            "thermogate_result_age_seconds",
            "From a request's arrival to the release of its result.",
            ("endpoint",),
            registry=registry,
            buckets=_SECONDS,
        )
        self._gauges = [
            Gauge(f"thermogate_{name}", meaning, registry=registry)
            for name, meaning in _GAUGES.items()
        ]

    def count(self, endpoint: str, reason: str, seconds: float) -> None:
        self._requests.labels(endpoint, reason).inc()
        if reason == tg.GateReason.READY:
            self._seconds.labels(endpoint).observe(seconds)

    def render(self, health: tg.Health) -> bytes:
        reading = health.reading or tg.PlatformObservation(0)
        queue = health.hold is None, health.queued, health.modes, health.mode_floor
        heat = reading.thermal, reading.headroom_c
        values = *queue, *heat, reading.memory_pressure, reading.available_bytes
        for gauge, value in zip(self._gauges, values, strict=True):
            gauge.set(math.nan if value is None else value)
        return generate_latest(self._registry)
