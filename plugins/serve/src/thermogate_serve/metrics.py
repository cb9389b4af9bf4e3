"""`/metrics`. Every label comes from a fixed list, and a mode is only ever its index."""

import math

from prometheus_client import CollectorRegistry, Counter, Gauge, Histogram, generate_latest

import thermogate as tg

_SECONDS = (0.01, 0.025, 0.05, 0.1, 0.25, 0.5, 1, 2, 4, 8, 15, 30, 60, 120, 300)
_GAUGES = {
    "ready": "1 if every job would admit new work.",
    "queued_requests": "Requests that are arriving, waiting or running.",
    "modes": "The length of the first job's ladder.",
    "mode_floor": "The index of the first job's best mode still allowed.",
    "thermal_state": "0 nominal, 1 fair, 2 serious, 3 critical; NaN if unknown or unmonitored.",
    "headroom_celsius": "Degrees left before throttling; NaN if unknown.",
    "memory_pressure": "0 normal, 1 warning, 2 critical; NaN if unknown.",
    "available_bytes": "Free memory; NaN if unknown.",
}
# The label is `name`, because Prometheus reserves `job`.
_JOB_GAUGES = {
    "job_ready": "1 if the job would admit new work.",
    "job_modes": "The length of the job's ladder.",
    "job_mode_floor": "The index of the job's best mode still allowed.",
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
        self._held = Gauge(
            "thermogate_job_held",
            "1, with the reason, for a job that would hold new work.",
            ("name", "reason"),
            registry=registry,
        )
        self._gauges = {
            name: Gauge(f"thermogate_{name}", meaning, labels, registry=registry)
            for meanings, labels in ((_GAUGES, []), (_JOB_GAUGES, ["name"]))
            for name, meaning in meanings.items()
        }

    def count(self, endpoint: str, reason: str, seconds: float) -> None:
        self._requests.labels(endpoint, reason).inc()
        if reason == tg.GateReason.READY:
            self._seconds.labels(endpoint).observe(seconds)

    def render(self, health: tg.Health) -> bytes:
        reading = health.reading or tg.PlatformObservation(0)
        first = next(iter(health.jobs.values()))
        values = {
            "ready": not any(job.hold for job in health.jobs.values()),
            "queued_requests": health.queued,
            "modes": len(first.modes),
            "mode_floor": first.mode_floor,
            "thermal_state": reading.thermal,
            "headroom_celsius": reading.headroom_c,
            "memory_pressure": reading.memory_pressure,
            "available_bytes": reading.available_bytes,
        }
        for name, value in values.items():
            self._gauges[name].set(math.nan if value is None else value)
        self._held.clear()
        for name, job in health.jobs.items():
            self._gauges["job_ready"].labels(name).set(job.hold is None)
            self._gauges["job_modes"].labels(name).set(len(job.modes))
            self._gauges["job_mode_floor"].labels(name).set(job.mode_floor)
            if job.hold:
                self._held.labels(name, job.hold.code or job.hold.reason).set(1)
        return generate_latest(self._registry)
