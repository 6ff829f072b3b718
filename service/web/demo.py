"""The generated streams of `serve --demo`: a small shop, with an incident now and then.

Every value is a function of its time and of when the demo was first run, so a restarted server
carries on where it stopped.
"""

import zlib
from collections.abc import Callable
from dataclasses import dataclass
from typing import TypeAlias

import numpy as np
from numpy.typing import NDArray

HOUR, DAY = 3600, 86_400
HISTORY_SECONDS = 2 * DAY
HISTORY_POINTS = 6000
WEEKLY_HISTORY_SECONDS = 35 * DAY
# The shop's fault is under way when the demo is first run, and comes back every few hours.
FAULT_LEAD, FAULT_SECONDS, FAULT_EVERY = 9 * 60, 75 * 60, 5 * HOUR
# So is a deploy's, which leaves one of the API's pods slow until it is rolled back.
DEPLOY_LEAD, DEPLOY_MATCH = 40 * 60, "demo_api_latency_ms"

Series: TypeAlias = NDArray[np.float64]


@dataclass(frozen=True)
class DemoPoints:
    fields: tuple[str, ...]  # Empty for plain numbers.
    timestamps: NDArray[np.int64]  # Microseconds since the epoch.
    values: Series  # Points × fields.


def _uniform(numbers: Series, salt: str) -> Series:
    """From 0 to 1, by SplitMix64's mixing steps."""
    bits = numbers.astype(np.uint64) * np.uint64(0x9E3779B97F4A7C15) + np.uint64(
        zlib.crc32(salt.encode())
    )
    for shift, factor in ((30, 0xBF58476D1CE4E5B9), (27, 0x94D049BB133111EB)):
        bits = (bits ^ (bits >> np.uint64(shift))) * np.uint64(factor)
    return np.asarray((bits >> np.uint64(11)) / 2.0**53)


def _noise(t: Series, salt: str) -> Series:
    """Bell-shaped, with a standard deviation of 1."""
    return np.asarray(2 * sum(_uniform(t, f"{salt}{i}") for i in range(3)) - 3)


def _traffic(t: Series) -> Series:
    """From about 0.2 at night to 1 in the afternoon."""
    angle = 2 * np.pi * (t % DAY) / DAY
    return np.asarray(0.6 - 0.36 * np.cos(angle - 0.8) - 0.07 * np.cos(2 * angle))


def _incident(t: Series, salt: str, hours: float, minutes: float) -> Series:
    """Once in every so many hours, at a random moment, it rises from 0 to 1 over `minutes`."""
    cycle, within = np.divmod(t, hours * HOUR)
    begins = (0.3 + 0.4 * _uniform(cycle, salt)) * hours * HOUR
    progress = (within - begins) / (minutes * 60)
    return np.where((progress > 0) & (progress <= 1), progress, 0)


def _requests(t: Series) -> Series:
    outage = _incident(t, "balancer", hours=19, minutes=25) > 0
    return 1400 * _traffic(t) * (1 + 0.02 * _noise(t, "requests")) * np.where(outage, 0.45, 1)


def _latency(t: Series) -> Series:
    slow = _incident(t, "slow query", hours=11, minutes=12)
    return (150 + 60 * _traffic(t)) * np.exp(0.04 * _noise(t, "latency")) + 260 * (slow > 0) * (
        1 - slow / 2
    )


def _errors(t: Series) -> Series:
    burst = _incident(t, "gateway", hours=13, minutes=4) > 0
    return np.floor(
        np.maximum(0, 0.8 + _noise(t, "errors") + burst * (24 + 4 * _noise(t, "burst")))
    )


def _memory(t: Series) -> Series:
    return 2100 + 12 * _noise(t, "memory") + 900 * _incident(t, "leak", hours=23, minutes=150)


def _queue(t: Series) -> Series:
    """A job fills it every half hour; sometimes the consumer stalls."""
    backlog = 40 + 400 * np.maximum(0, 1 - (t % 1800) / 600) + 5 * _noise(t, "queue")
    return np.asarray(np.rint(backlog + 1500 * _incident(t, "stall", hours=17, minutes=40)))


def _temperature(t: Series) -> Series:
    stuck = _incident(t, "sensor", hours=29, minutes=90) > 0
    return np.where(stuck, 23.0, 23 + 0.8 * np.sin(2 * np.pi * t / 2400) + 0.08 * _noise(t, "air"))


def _vibration(t: Series) -> Series:
    """The quickest stream, so that a chart can be seen to move."""
    rattle = _incident(t, "bearing", hours=1.5, minutes=1) > 0
    hum = 2.4 + 0.5 * np.sin(2 * np.pi * t / 600)
    return np.asarray(hum + 0.05 * _noise(t, "pump") * np.where(rattle, 8, 1) + 1.5 * rattle)


def _database(t: Series) -> Series:
    load, disk = _traffic(t), _incident(t, "disk", hours=7, minutes=10) > 0
    return np.column_stack(
        [
            12 + 45 * load + 1.5 * _noise(t, "db cpu"),
            np.rint(30 + 110 * load + 3 * _noise(t, "connections")),
            (1.5 + load + 0.1 * _noise(t, "wait")) * np.where(disk, 5, 1),
            np.minimum(100, 98.5 + 0.2 * _noise(t, "hits")),
        ]
    )


def _office(t: Series) -> Series:
    """Busy in working hours, and all but empty at weekends."""
    hour, is_weekend = t % DAY / HOUR, (t // DAY + 3) % 7 >= 5
    working = np.exp(-(((hour - 13) / 4.6) ** 4)) * (1 - 0.2 * np.exp(-((hour - 12.5) ** 2)))
    level = 25 + 620 * working * np.where(is_weekend, 0.1, 1)
    return np.asarray(np.rint(level * (1 + 0.025 * _noise(t, "office"))))


def _fault(t: Series, delay: float, first_run: float) -> Series:
    """From 0 to 1. It reaches a stream after `delay` seconds, and builds up over three minutes."""
    since = t - (first_run - FAULT_LEAD) - delay
    within = since % FAULT_EVERY
    return np.where((since >= 0) & (within < FAULT_SECONDS), np.minimum(1, 0.5 + within / 360), 0)


def _filled(t: Series, first_run: float) -> Series:
    """A disk fills by two points a day, and is cleared every 25 days."""
    return np.asarray(2 * (((t - first_run) / DAY + 10) % 25))


def _is_deployed(t: Series, first_run: float) -> NDArray[np.bool_]:
    since = t - (first_run - DEPLOY_LEAD)
    return (since >= 0) & (since % FAULT_EVERY < FAULT_SECONDS)


def demo_events(now: float, first_run: float) -> list[tuple[float, str]]:
    """The latest deploy, and its rollback once that has come: each with its time."""
    number, since = divmod(now - (first_run - DEPLOY_LEAD), FAULT_EVERY)
    version, deployed = f"4.{int(number) + 2}", now - since
    both = (deployed, f"deploy {version}"), (deployed + FAULT_SECONDS, f"roll back {version}")
    return [(time, text) for time, text in both if time <= now]


def _steady(salt: str, low: float, high: float, noise: float) -> Callable[[Series], Series]:
    return lambda t: low + (high - low) * _traffic(t) + noise * _noise(t, salt)


WEEKLY, DISK = "demo/office/vpn_sessions", "demo/backups/disk_percent"
PODS = [f'demo_api_latency_ms{{job="api",pod="api-{number}"}}' for number in range(1, 7)]
BAD_POD = PODS[-1]  # It starts with the first deploy, so only its peers can show that it is slow.
# Each stream's seconds between points, and its values.
STREAMS: dict[str, tuple[int, Callable[[Series], Series]]] = {
    "demo/checkout/requests_per_second": (30, _requests),
    "demo/checkout/latency_p99_ms": (30, _latency),
    "demo/payments/errors": (30, _errors),
    "demo/search/memory_mb": (30, _memory),
    "demo/mail/queue_depth": (30, _queue),
    "demo/rack-7/inlet_celsius": (60, _temperature),
    "demo/rack-7/pump_vibration": (2, _vibration),
    "demo/orders-db": (30, _database),
    "demo/web-1/cpu_percent": (30, _steady("web-1", 8, 70, 1.5)),
    "demo/web-2/cpu_percent": (30, _steady("web-2", 10, 64, 1.5)),
    "demo/cdn/egress_gbps": (60, _steady("cdn", 1, 18, 0.3)),
    DISK: (300, _steady("backups", 42, 42, 0.03)),
    WEEKLY: (HOUR // 2, _office),
    'demo_db_lock_wait_ms{job="shop"}': (30, _steady("locks", 3, 8, 0.35)),
    'demo_cart_latency_ms{job="shop"}': (30, _steady("cart", 70, 110, 4)),
    'demo_cart_timeouts{job="shop"}': (30, _steady("timeouts", 4, 7, 0.6)),
    'demo_orders_per_minute{job="shop"}': (30, _steady("orders", 150, 420, 7)),
    "demo/signups/per_hour": (HOUR, _steady("signups", 10, 220, 7)),  # Still warming up.
    **{pod: (30, _steady(pod, 38 + 2 * n, 56 + 2 * n, 2.5)) for n, pod in enumerate(PODS)},
}
# When the shop's fault reaches each stream, in seconds, and by what it then multiplies it.
FAULT = {
    'demo_db_lock_wait_ms{job="shop"}': (0, 6.0),
    'demo_cart_latency_ms{job="shop"}': (90, 2.2),
    'demo_cart_timeouts{job="shop"}': (150, 3.5),
    'demo_orders_per_minute{job="shop"}': (210, 0.5),
}
_FIELDS = {"demo/orders-db": ("cpu_percent", "connections", "disk_wait_ms", "cache_hit_percent")}


def demo_points(stream: str, start: float, end: float, first_run: float) -> DemoPoints:
    """The points with start < time ≤ end, in epoch seconds, but no more than a new stream's."""
    step, generate = STREAMS[stream]
    history = WEEKLY_HISTORY_SECONDS if stream == WEEKLY else HISTORY_SECONDS
    start = max(start, end - min(history, HISTORY_POINTS * step))
    if stream == BAD_POD:
        start = max(start, first_run - DEPLOY_LEAD)
    times = np.arange(int(start // step) + 1, int(end // step) + 1) * step
    fields = _FIELDS.get(stream, ())
    values = generate(times.astype(np.float64))
    if stream in FAULT:
        delay, factor = FAULT[stream]
        values *= 1 + (factor - 1) * _fault(times.astype(np.float64), delay, first_run)
    if stream == BAD_POD:
        values *= np.where(_is_deployed(times.astype(np.float64), first_run), 3, 1)
    if stream == DISK:
        values += _filled(times.astype(np.float64), first_run)
    return DemoPoints(fields, times * 1_000_000, values.round(2).reshape(-1, len(fields) or 1))
