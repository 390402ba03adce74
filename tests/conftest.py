"""Fixtures that several test packages share."""

from unittest.mock import Mock

import pytest

from minigrad.compiler import cache, pipeline
from minigrad.compiler.ir import BODY, PROLOGUE
from minigrad.compiler.passes import sharding


@pytest.fixture
def compilations(monkeypatch):
    """Start from an empty cache of executables, and count the graphs that are compiled."""
    monkeypatch.setattr(cache, "executable_cache", cache.ExecutableCache())
    monkeypatch.setattr(cache, "compile_graph", spy := Mock(wraps=cache.compile_graph))
    return spy


@pytest.fixture
def force_sharding(monkeypatch, compilations):
    """Shard every graph that can be sharded, whatever it costs. Return the shard counts so far."""
    shard_counts = []

    def shard_graph(graph, thread_count):
        graph = sharding.shard_graph(graph, thread_count=3, shard_count=3)
        shard_counts.append(len({node.stage for node in graph.nodes} - {PROLOGUE, BODY}))
        return graph

    monkeypatch.setattr(sharding, "MIN_TERM_COUNTS", [4])
    monkeypatch.setattr(pipeline, "shard_graph", shard_graph)
    return shard_counts
