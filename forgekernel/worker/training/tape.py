"""Record the calls that a script makes in its first training step, so that the same step can be run again and again.

Only the outermost calls are recorded: a module, a tensor operation, `backward`, the optimizer. Running them again runs
all the code inside them anew. The script itself is stopped there, or at its first `torch.save`.
"""

import collections
import functools
import itertools
import os
import threading
import weakref
from collections.abc import Callable, Mapping, Sequence
from typing import Any, NamedTuple

import torch
import torch.utils.checkpoint
from torch.optim.optimizer import register_optimizer_step_post_hook, register_optimizer_step_pre_hook
from torch.utils.weak import WeakIdKeyDictionary

from .calls import Function, Modes
from .values import tensors_in, with_tensors

# The number of an earlier entry, and the path of a tensor in its result.
Source = tuple[int, str]
_COMPILED = "The script compiles its model, and torch.compile hides the sites. Run it without compiling."
_UNSEEN = (
    "The optimizer has gradients, but no call of an nn.Module with trained parameters was seen since it was made. "
    "If the script compiles its step, torch.compile hides the sites: run it without compiling."
)
_SAVING = (
    "The script was about to save a checkpoint before any step of a torch.optim optimizer, so forge stopped it. "
    "Turn its saving off for this run."
)
_QUESTIONS = {"__get__", "__len__", "__hash__", "size", "dim", "numel", "is_floating_point", "is_complex"}
_SET_GRAD = vars(torch._C.TensorBase)["grad"].__set__


class Entry(NamedTuple):
    function: Function
    arguments: Any
    # By path, the arguments that earlier entries have computed.
    sources: dict[str, Source]
    modes: Modes


class Step:
    def __init__(self, entries: Sequence[Entry], optimizers: Sequence[torch.optim.Optimizer]) -> None:
        self._entries, self.optimizers = entries, optimizers
        # Clipping alone is five entries for each parameter, so a run does little for each. These are by entry.
        self._kept, self._freed = collections.defaultdict[int, list[str]](list), collections.defaultdict(list)
        last_use = {source: number for number, each in enumerate(entries) for source in each.sources.values()}
        for (maker, path), user in last_use.items():
            self._kept[maker].append(path)
            self._freed[user].append((maker, path))
        self.parameters = [each for one in optimizers for group in one.param_groups for each in group["params"]]
        self.modules: dict[torch.nn.Module, str] = {}
        self.on_gpu = any(each.is_cuda for each in self.parameters)
        # The same kernels run, and every repeat meets the same weights.
        for group in (group for each in optimizers for group in each.param_groups if group.get("lr") is not None):
            group["lr"] = group["lr"] * 0

    def _module_calls(self) -> list[tuple[Any, ...]]:
        firsts = ((each.arguments[0][:1], each.arguments) for each in self._entries)
        return [(first[0], arguments) for first, arguments in firsts if first and isinstance(first[0], torch.nn.Module)]

    def find_modules(self) -> None:
        """Run the step once, and name each module by its path in the outermost one."""

        def name(root: torch.nn.Module, _: object) -> None:
            if root not in self.modules:
                self.modules |= {module: path or type(module).__name__ for path, module in root.named_modules()}

        with torch.nn.modules.module.register_module_forward_pre_hook(name):
            self.run()

    def tokens(self) -> int | None:
        """Known if the first module has an embedding, and is given a tensor of integers."""
        calls = self._module_calls()
        if not calls or not any(isinstance(each, torch.nn.Embedding) for each in calls[0][0].modules()):
            return None
        given = (tensors_in(arguments, modules=False).values() for root, arguments in calls if root is calls[0][0])
        return sum(next((one.numel() for one in each if not one.is_floating_point()), 0) for each in given) or None

    def prepare(self) -> None:
        """Make the next run draw the same random numbers as every other, and start on an idle GPU."""
        torch.manual_seed(0)
        self.wait()

    def wait(self) -> None:
        if self.on_gpu:
            torch.cuda.synchronize()

    def clear_gradients(self) -> None:
        for optimizer in self.optimizers:
            optimizer.zero_grad()

    def run(self) -> None:
        self.clear_gradients()
        computed: dict[Source, torch.Tensor] = {}
        for modes, entries in itertools.groupby(enumerate(self._entries), lambda each: each[1].modes):
            with modes.entered():
                for number, entry in entries:
                    self._run_entry(number, entry, computed)
        self.wait()

    def _run_entry(self, number: int, entry: Entry, computed: dict[Source, torch.Tensor]) -> None:
        new = {path: computed[source] for path, source in entry.sources.items()}
        args, kwargs = with_tensors(entry.arguments, new, modules=False) if new else entry.arguments
        result = entry.function(*args, **kwargs)
        for source in self._freed.get(number, ()):
            del computed[source]
        if paths := self._kept.get(number):
            made = tensors_in(result, modules=False)
            computed |= {(number, path): made[path] for path in paths if path in made}


def _with_sync(function: Function, sync: bool) -> Function:
    """DDP's `no_sync` only sets this attribute."""

    def call(module: Any, *args: object, **kwargs: object) -> object:
        module.require_backward_grad_sync = sync
        return function(module, *args, **kwargs)

    return call


class Recorder(torch.overrides.TorchFunctionMode):
    """`began` is called before the step's first call, and `ended` after its last. `ended` does not return."""

    def __init__(self, began: Callable[[], None], ended: Callable[[Step], None], refuse: Callable[[str], None]) -> None:
        self._began, self._ended, self._refuse = began, ended, refuse
        self._entries: list[Entry] = []
        self._sources = WeakIdKeyDictionary()
        self._optimizers = weakref.WeakSet[torch.optim.Optimizer]()
        # The number of entries up to each optimizer's first step.
        self._stepped: dict[torch.optim.Optimizer, int] = {}
        self._stepping: torch.optim.Optimizer | None = None
        self._thread: int | None = None
        self._depth, self._is_over, self._has_model = 0, False, False
        self._refuse_compiled = torch._compile._disable_dynamo(lambda: refuse(_COMPILED))

    def install(self) -> None:
        plain_call, plain_apply = torch.nn.Module.__call__, vars(torch.autograd.Function)["apply"].__func__
        plain_init, plain_save = torch.optim.Optimizer.__init__, torch.save

        def call(module: torch.nn.Module, /, *args: object, **kwargs: object) -> object:
            if torch.compiler.is_dynamo_compiling() or module._compiled_call_impl or "_orig_mod" in module._modules:
                self._refuse_compiled()
            if self._thread is None and any(each.requires_grad for each in module.parameters()):
                self._has_model = True
                self._begin()
            sync = vars(module).get("require_backward_grad_sync")
            return self.record(plain_call if sync is None else _with_sync(plain_call, sync), (module, *args), kwargs)

        @functools.wraps(plain_init)
        def init(optimizer: torch.optim.Optimizer, /, *args: Any, **kwargs: Any) -> None:
            plain_init(optimizer, *args, **kwargs)
            self._optimizers.add(optimizer)

        @functools.wraps(plain_save)
        def save(obj: object, f: Any, *args: Any, **kwargs: Any) -> None:
            # Before there is a model, a script may be caching its data.
            if (self._has_model or self._optimizers) and isinstance(f, str | os.PathLike) and not self._is_over:
                self._end() if self._stepped else self._refuse(_SAVING)
            plain_save(obj, f, *args, **kwargs)

        self._patches = [
            (torch, "save", save),
            (torch.nn.Module, "__call__", call),
            (torch.optim.Optimizer, "__init__", init),
            (torch.autograd.Function, "apply", classmethod(self._as_one_call(plain_apply))),
            (torch.utils.checkpoint, "checkpoint", self._as_one_call(torch.utils.checkpoint.checkpoint)),
        ]
        self._exchange_patches()
        register_optimizer_step_pre_hook(self._before_optimizer)
        register_optimizer_step_post_hook(self._after_optimizer)

    def _exchange_patches(self) -> None:
        patches, self._patches = self._patches, [(owner, name, vars(owner)[name]) for owner, name, _ in self._patches]
        for owner, name, value in patches:
            setattr(owner, name, value)

    def _as_one_call(self, function: Function) -> Function:
        @functools.wraps(function)
        def call(*args: object, **kwargs: object) -> object:
            if torch.compiler.is_dynamo_compiling():
                return function(*args, **kwargs)
            return self.record(function, args, kwargs)

        return call

    def _begin(self) -> None:
        if self._optimizers and torch.is_grad_enabled():
            self._thread = threading.get_ident()
            self._began()
            self.__enter__()  # type: ignore[no-untyped-call]

    def _is_outermost(self) -> bool:
        return self._thread == threading.get_ident() and not (self._depth or self._is_over)

    def _entry(self, function: Function, args: Sequence[object], kwargs: Mapping[str, object]) -> Entry:
        """It holds no tensor of the step's graph. In their place are tensors without data, which have their shapes."""
        arguments = tuple(args), dict(kwargs)
        made = {path: each for path, each in tensors_in(arguments, modules=False).items() if each in self._sources}
        empty = {path: torch.empty(each.shape, dtype=each.dtype, device="meta") for path, each in made.items()}
        sources = {path: self._sources[each] for path, each in made.items()}
        return Entry(function, with_tensors(arguments, empty, modules=False), sources, Modes.now())

    def record(
        self, function: Function, args: Sequence[object], kwargs: Mapping[str, object], now: Function | None = None
    ) -> Any:
        """Call `now`, which is `function` by default, and enter `function` if this is an outermost call."""
        if not self._is_outermost():
            return (now or function)(*args, **kwargs)
        self._depth += 1
        try:
            entry = self._entry(function, args, kwargs)
            result = (now or function)(*args, **kwargs)
        finally:
            self._depth -= 1
        made = tensors_in(result, modules=False)
        for path, tensor in made.items():
            self._sources[tensor] = len(self._entries), path
        # Switches of torch's modes and questions about a tensor's shape pass through here too.
        if made or (tensors_in(entry.arguments) and getattr(function, "__name__", "") not in _QUESTIONS):
            self._entries.append(entry)
        return result

    def __torch_function__(self, func: Any, types: object, args: Any = (), kwargs: Any = None) -> Any:
        if torch.compiler.is_dynamo_compiling():
            return func(*args, **kwargs or {})
        if (
            func == _SET_GRAD
            and args[1] is None
            and self._is_outermost()
            and not self._stepped
            and self._has_backward()
        ):
            # The gradients are thrown away, as when a loss scaler skips a step, so the step starts again.
            self._entries.clear()
            self._sources.clear()
        return self.record(func, args, kwargs or {})

    def _has_backward(self) -> bool:
        return any(each.function in (torch.Tensor.backward, torch.autograd.backward) for each in self._entries)

    def _before_optimizer(self, optimizer: torch.optim.Optimizer, args: Any, kwargs: Any) -> None:
        if self._is_over:
            return
        if self._thread is None:
            # A closure holds the whole step. A step with gradients of zero only makes the optimizer's state.
            if not any(map(callable, (*args, *kwargs.values()))):
                grads = (each.grad for group in optimizer.param_groups for each in group["params"])
                if any(each is not None and each.to_dense().any() for each in grads):
                    self._refuse(_UNSEEN)
                return
            self._begin()
        is_outermost = self._is_outermost()
        self._depth += 1
        if is_outermost:
            self._stepping = optimizer
            self._entries.append(self._entry(type(optimizer).step, args, kwargs))

    def _after_optimizer(self, optimizer: torch.optim.Optimizer, args: Any, kwargs: Any) -> None:
        if self._is_over or self._thread is None:
            return
        self._depth -= 1
        if self._depth:
            # Another optimizer has wrapped it.
            if optimizer is not self._stepping:
                self._optimizers.discard(optimizer)
            return
        is_repeat = optimizer in self._stepped
        self._stepped.setdefault(optimizer, len(self._entries))
        if is_repeat or all(each in self._stepped for each in self._optimizers):
            self._end()

    def _end(self) -> None:
        self._is_over = True
        self.__exit__(None, None, None)  # type: ignore[no-untyped-call]
        self._exchange_patches()
        self._ended(Step(self._entries[: max(self._stepped.values())], list(self._stepped)))
