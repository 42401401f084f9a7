"""Find the modules and functions that a step calls, and intercept their calls."""

import contextlib
import difflib
import inspect
import pkgutil
import sys
from collections.abc import Callable, Iterable, Iterator
from pathlib import Path
from types import CodeType, FrameType, FunctionType
from typing import Any

import torch

from ..runtime.binding import parameters_of
from . import CannotStudy
from .calls import Call, Function
from .tape import Step

# The name of the code between a module's layers ends with this.
BETWEEN = " between its layers"
# Of PyTorch's own functions, only these are sites. The others are reached through its modules.
_FUNCTIONS_OF_TORCH = ("torch.nn.functional.cross_entropy", "torch.nn.functional.scaled_dot_product_attention")
_WITHOUT_SITES = {"torch", __name__.partition(".")[0], *sys.stdlib_module_names} - {"__main__"}


def _script_name() -> str:
    main = sys.modules["__main__"]
    return main.__spec__.name if main.__spec__ else Path(getattr(main, "__file__", "__main__")).stem


def _forwarding_code(handler: Function, like: CodeType) -> CodeType:
    """Code that passes its arguments to `handler`. A function accepts only code with as many free variables."""
    free = ", ".join(f"free{number}" for number in range(len(like.co_freevars)))
    source = f"def outer({free}):\n def inner(*args, **kwargs):\n  handler = ...\n  return handler(*args, **kwargs)\n"
    outer, *_ = compile(f"{source}  [{free}]", "<forge>", "exec").co_consts
    inner = next(each for each in outer.co_consts if isinstance(each, CodeType))
    return inner.replace(co_consts=tuple(handler if each is ... else each for each in inner.co_consts))


class Site:
    def __init__(self, name: str, owner: object, attribute: str) -> None:
        self.name, self._owner, self._attribute = name, owner, attribute
        self.is_intercepted = False
        self.target = self.original = target = getattr(owner, attribute)
        if isinstance(target, FunctionType):
            own = target.__code__, target.__globals__, target.__name__, target.__defaults__, target.__closure__
            self.original = FunctionType(*own)
            self.original.__kwdefaults__ = target.__kwdefaults__
        self._names = [each.name for each in parameters_of(target) if each.kind < each.VAR_POSITIONAL]

    @staticmethod
    def named(path: str) -> "Site":
        """The script's own classes go by its name, as in `train.Norm.forward`. A class stands for its `forward`."""
        if path.endswith(BETWEEN):
            raise CannotStudy(f"`{path}` is no function. To replace it, name its card, as in --use swiglu=FILE.")
        script = f"{_script_name()}."
        owner, _, attribute = (f"__main__.{path.removeprefix(script)}" if path.startswith(script) else path).rpartition(
            "."
        )
        try:
            holder = pkgutil.resolve_name(owner)
            target = getattr(holder, attribute)
        except (ImportError, AttributeError, ValueError) as error:
            names = dir(error.obj) if isinstance(error, AttributeError) else []
            close = difflib.get_close_matches(getattr(error, "name", None) or "", names, n=1)
            remedy = f"Did you mean `{close[0]}`?" if close else "`forge capture` lists the sites' names."
            cause = str(error).replace("'__main__'", repr(_script_name()))
            raise CannotStudy(f"There is no site {path}: {cause}. {remedy}") from None
        if isinstance(target, type) and issubclass(target, torch.nn.Module):
            return Site(f"{path}.forward", target, "forward")
        if isinstance(target, type) or not callable(target):
            raise CannotStudy(f"{path} is no function. Name a function, or a module's `forward`.")
        return Site(path, holder, attribute)

    def current(self, /, *args: object, **kwargs: object) -> object:
        return getattr(self._owner, self._attribute)(*args, **kwargs)

    def run(self, call: Call) -> Any:
        return call.invoke(self.original)

    def call(self, args: tuple[object, ...], kwargs: dict[str, object]) -> Call:
        return Call.of(self._names, args, kwargs)

    @contextlib.contextmanager
    def intercepted(self, handler: "Handler") -> Iterator[None]:
        """A Python function gets other code, which reaches every caller, however it came by the function."""

        def receive(*args: object, **kwargs: object) -> object:
            return handler(self, self.call(args, kwargs))

        if isinstance(target := self.target, FunctionType):
            vars(target).setdefault("__signature__", inspect.signature(target))
            owner, attribute, new = target, "__code__", _forwarding_code(receive, target.__code__)
        else:
            owner, attribute = self._owner, self._attribute  # type: ignore[assignment]
            new = staticmethod(receive) if isinstance(owner, type) else receive  # type: ignore[assignment]
        old = getattr(owner, attribute)
        setattr(owner, attribute, new)
        self.is_intercepted = True
        try:
            yield
        finally:
            setattr(owner, attribute, old)
            self.is_intercepted = False


Handler = Callable[[Site, Call], Any]


@contextlib.contextmanager
def intercepted(sites: Iterable[Site], handler: Handler) -> Iterator[None]:
    with contextlib.ExitStack() as stack:
        for site in sites:
            stack.enter_context(site.intercepted(handler))
        yield


def _path_of(module: str, name: str) -> str:
    return f"{_script_name() if module == '__main__' else module}.{name}"


def _function_site(frame: FrameType) -> Site | None:
    code, module = frame.f_code, frame.f_globals.get("__name__", "")
    function = frame.f_globals.get(code.co_name)
    is_global = isinstance(function, FunctionType) and getattr(inspect.unwrap(function), "__code__", None) is code
    if not is_global or module.partition(".")[0] in _WITHOUT_SITES or module not in sys.modules:
        return None
    return Site(_path_of(module, code.co_name), sys.modules[module], code.co_name)


def discover(step: Step, named: Iterable[Site] = ()) -> list[Site]:
    """Run the step once. The sites are its modules, and the global functions that they call with a tensor."""
    found: dict[CodeType, Site | None] = {}

    def notice(frame: FrameType, event: str, _: object) -> None:
        is_new = event == "call" and frame.f_code not in found and not frame.f_code.co_flags & inspect.CO_GENERATOR
        if is_new and torch.is_grad_enabled():
            takes_a_tensor = any(issubclass(type(each), torch.Tensor) for each in frame.f_locals.values())
            found[frame.f_code] = _function_site(frame) if takes_a_tensor else None

    step.prepare()
    sys.setprofile(notice)
    try:
        step.run()
    finally:
        sys.setprofile(None)
    owners = (next(each for each in type(module).__mro__ if "forward" in vars(each)) for module in step.modules)
    sites = [Site(_path_of(each.__module__, f"{each.__qualname__}.forward"), each, "forward") for each in {*owners}]
    sites += [*filter(None, found.values()), *map(Site.named, _FUNCTIONS_OF_TORCH), *named]
    return list({each.target: each for each in sites}.values())
