"""Hook into Triton and torch.compile to count their work, compile without the GPU lock, and keep entries movable."""

import contextlib
import functools
import os
import sys
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from typing import Any

from .turns import Turns

# Compiler threads run at low priority, so that they do not delay a process that is timing kernels.
_NICENESS = 10


class _NotOnDisk(Exception):
    pass


class TritonHooks:
    def __init__(self, turns: Turns, threads: int) -> None:
        self._turns, self._threads = turns, threads
        self._cache_hits: list[bool] = []
        self._timed = 0
        self._launch_options: dict[str, Any] = {}
        # While this is a list, a compilation is put on it instead of being done.
        self._deferred: list[Callable[[], Any]] | None = None

    @property
    def used(self) -> bool:
        return bool(self._cache_hits)

    def counts(self) -> tuple[int, int, int]:
        """How many kernels and graphs were in no cache, how many configurations were timed, and the graphs alone."""
        dynamo = sys.modules.get("torch._dynamo.utils")
        inductor = dict(dynamo.counters["inductor"]) if dynamo else {}
        graphs = inductor.get("fxgraph_cache_miss", 0) + inductor.get("fxgraph_cache_bypass", 0)
        timed = sum(count for key, count in inductor.items() if key.endswith(".benchmark_gpu"))
        return self._cache_hits.count(False) + graphs, self._timed + timed, graphs

    def install(self) -> None:
        try:
            import triton
        except ImportError:
            return
        from triton.runtime.autotuner import Autotuner

        triton.knobs.compilation.listener = lambda *, cache_hit, **_: self._cache_hits.append(cache_hit)
        triton.compile = triton.compiler.compile = functools.partial(self._compile, triton.compiler.compile)
        _wrap(Autotuner, "prune_configs", self._prune_configs)
        _wrap(Autotuner, "check_disk_cache", self._check_disk_cache)
        _wrap(Autotuner, "_bench", self._bench)

    def _compile(self, original: Callable[..., Any], *arguments: Any, **options: Any) -> Any:
        if self._deferred is not None:
            # Triton takes None for "not compiled yet", and asks again at the launch.
            self._deferred.append(functools.partial(original, *arguments, **options))
            return None
        with self._turns.paused():
            return original(*arguments, **options)

    def _prune_configs(self, original: Callable[..., Any], tuner: Any, options: dict[str, Any]) -> Any:
        self._launch_options = options
        return original(tuner, options)

    def _bench(self, original: Callable[..., Any], /, *arguments: Any, **options: Any) -> Any:
        self._timed += 1
        return original(*arguments, **options)

    def _check_disk_cache(self, original: Callable[..., Any], tuner: Any, key: Any, configs: Any, bench: Any) -> Any:
        def miss() -> None:
            raise _NotOnDisk

        options, self._launch_options = self._launch_options, {}
        with contextlib.suppress(_NotOnDisk):
            return original(tuner, key, configs, miss)
        self._compile_together(tuner, configs, options)
        # This looks on disk again. If another process has chosen meanwhile, both must go on with that one choice.
        with self._turns.kept():
            return original(tuner, key, configs, bench)

    def _compile_together(self, tuner: Any, configs: Any, options: dict[str, Any]) -> None:
        """Compile the configurations in parallel to fill the cache. One that fails is left for Triton's own loop."""
        deferred: list[Callable[[], Any]] = []
        self._deferred = deferred
        try:
            for config in configs:
                with contextlib.suppress(Exception):
                    tuner.fn.run(*tuner.nargs.values(), **(options | config.all_kwargs() | {"warmup": True}))
        finally:
            self._deferred = None
        with self._turns.paused(), ThreadPoolExecutor(self._threads, initializer=lambda: os.nice(_NICENESS)) as pool:
            for compilation in deferred:
                pool.submit(compilation)


def _wrap(owner: type, name: str, hook: Callable[..., Any]) -> None:
    original = getattr(owner, name)
    setattr(owner, name, lambda *arguments, **options: hook(original, *arguments, **options))


def keep_graphs_movable() -> None:
    """torch pickles ready-made launchers into a graph's entry, and they look for their autotuning results at the
    absolute path where they were made. A graph without them finds its kernels in whichever cache it is in.
    """
    import torch._dynamo  # noqa: F401  (first, as in torch.compile: these modules import each other)
    from torch._inductor.triton_bundler import TritonBundler

    setattr(TritonBundler, "put_static_autotuner", staticmethod(lambda *_, **__: None))  # noqa: B010
