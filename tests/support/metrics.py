"""Reads our Prometheus series, keyed by their name without its prefix, then their labels."""

from collections import Counter

import httpx
from prometheus_client.parser import text_string_to_metric_families


def by_name(families):
    return Counter(
        {
            " ".join(
                (sample.name.removeprefix("voxtalker_"), *sample.labels.values())
            ): sample.value
            for family in families
            for sample in family.samples
            if sample.name.startswith("voxtalker_")
        }
    )


def scrape(server, key=None):
    """On a new connection, which any front end may take."""
    headers = {"authorization": f"Bearer {key}"} if key else {}
    text = httpx.get(f"{server.url}/metrics", headers=headers, timeout=60, trust_env=False).text
    return by_name(text_string_to_metric_families(text))
