"""Under `up`, the one port serves the metrics of all its processes. The label `process` tells them apart."""

import asyncio
from collections.abc import Iterable, Mapping

from aiohttp import ClientError, ClientSession, ClientTimeout
from prometheus_client import Metric, generate_latest
from prometheus_client.core import GaugeMetricFamily
from prometheus_client.parser import text_string_to_metric_families
from prometheus_client.registry import Collector

_ANSWER_S = 3


class _JoinedMetrics(Collector):
    def __init__(self, texts: list[tuple[str, str | None]]) -> None:
        """Each text is a process's name and its metrics, or None if it did not answer."""
        self._texts = texts

    def collect(self) -> Iterable[Metric]:
        answers = {name: text is not None for name, text in self._texts}
        up = GaugeMetricFamily("stream_app_process_up", "1 while this process of `up` answers.", labels=["process"])
        for name, has_answered in answers.items():
            up.add_metric([name], has_answered)
        families: dict[str, Metric] = {up.name: up}
        seen = set()  # Each instance of the server repeats the metrics of its process.
        for name, text in self._texts:
            for family in text_string_to_metric_families(text or ""):
                joined = families.setdefault(family.name, Metric(family.name, family.documentation, family.type))
                for sample in family.samples:
                    if (series := (name, sample.name, *sample.labels.items())) not in seen:
                        seen.add(series)
                        joined.samples.append(sample._replace(labels=sample.labels | {"process": name}))
        return families.values()


async def joined_metrics(own: list[bytes], ports: Mapping[str, int]) -> bytes:
    """`own` has this server's metrics for each instance, and `ports` the other processes' loopback ports, by name."""

    async def fetch(port: int) -> str | None:
        try:
            async with session.get(f"http://127.0.0.1:{port}/metrics", raise_for_status=True) as response:
                return await response.text()
        except (ClientError, TimeoutError):
            return None

    async with ClientSession(timeout=ClientTimeout(_ANSWER_S)) as session:
        others = await asyncio.gather(*map(fetch, ports.values()))
    texts = [*(("serve", text.decode()) for text in own), *zip(ports, others, strict=True)]
    return await asyncio.to_thread(generate_latest, _JoinedMetrics(texts))
