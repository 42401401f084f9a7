"""Find the card whose oracle computes what a site does: its results and gradients, on real tensors and on others."""

import contextlib
import inspect
import itertools
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any

import torch

from ..protocol.cards import CardSpec, Implementation, Workload
from ..protocol.findings import Finding
from ..protocol.training import SiteCard, SiteForm
from ..runtime.binding import names_of, parameters_of, required
from . import loading, variations
from .adapters import Adapter, Sizes, View, fits
from .calls import OUT, Call, Ran, Runner, noticing_triton, run_alone
from .checking import precision
from .indices import with_checked_indices
from .samples import Key, Sample, Samples
from .sites import Site
from .values import Tensors, norm_of, tensors_in

# The largest relative error, if the site runs in float32, and if it runs only in its own dtype.
_CLOSE, _CLOSE_IN_16_BITS = 1e-4, 2e-2


@dataclass(frozen=True)
class Match:
    card: SiteCard
    form: SiteForm
    workload: Workload
    adapter: Adapter

    @property
    def spec(self) -> CardSpec:
        return self.card.card.for_workload(self.workload)

    def runner(self, implementation: Implementation) -> Runner:
        try:
            return self.adapter.around(loading.kernel_of(implementation, self.spec))
        except Finding:
            if not (added_to := self.form.added_to):
                raise
        params = {name: each for name, each in self.workload.params.items() if name not in added_to}
        kernel = loading.kernel_of(implementation, self.card.card.for_workload(replace(self.workload, params=params)))

        def without_options(**inputs: Any) -> object:
            sums = {name: inputs[name] + inputs.pop(option) for option, name in added_to.items()}
            return kernel(**inputs | sums)

        return self.adapter.around(without_options)

    def oracle(self) -> Runner:
        return self.adapter.around(loading.op_of(self.spec).oracle, cast=False)


def _numbers(site: Site, call: Call) -> list[object]:
    """Those that the site is given, that its module holds, and that its code spells out."""
    spelt = [each.default for each in parameters_of(site.target)]
    spelt += site.original.__code__.co_consts if inspect.isfunction(site.original) else ()
    values = [*call.settings().values(), *spelt, torch.finfo(torch.float32).eps]
    return [value for _, value in dict.fromkeys((type(each), each) for each in values if type(each) in (int, float))]


def _workload(card: SiteCard, params: Mapping[str, object], call: Call, inputs: Mapping[str, View]) -> Workload:
    tensors = call.tensors()
    view = next(each for each in inputs.values() if tensors[each.path].is_floating_point())
    first, device = tensors[view.path], tensors[view.path].device.type
    dtype = call.modes.autocast[device] if view.follows_autocast else first.dtype
    params = card.defaults | {name: each for name, each in params.items() if name in card.parameters}
    return Workload("", "cuda" if first.is_cuda else "cpu", str(dtype).removeprefix("torch."), params, None)


def _with_autocast(views: dict[str, View], call: Call, outputs: Tensors) -> dict[str, View]:
    """If autocast has narrowed a site's results, it narrows the inputs with the most axes, such as q, k and v, too."""
    if not all(each.dtype in call.modes.autocast.values() for each in outputs.values()):
        return views
    tensors, most = call.tensors(), max(len(each.shape) for each in views.values())
    wide = [
        name for name, each in views.items() if len(each.shape) == most and tensors[each.path].dtype == torch.float32
    ]
    return views | {name: views[name]._replace(follows_autocast=True) for name in wide}


def _by_inputs(card: SiteCard, form: SiteForm, tensors: Tensors) -> Iterator[tuple[dict[str, View], Sizes]]:
    axes = {name: text for name, text in form.axes.items() if name not in card.card.outputs}
    for views, sizes in fits(axes, tensors, {}):
        trained = (tensors[views[name].path] for name in card.card.differentiable if name in views)
        if all(map(torch.is_floating_point, trained)) and all(
            sizes[each] <= most for each, most in form.at_most.items()
        ):
            shifted = {name: views[name]._replace(shifted_in=value) for name, value in form.shifted.items()}
            yield views | shifted, sizes


def _by_shapes(card: SiteCard, form: SiteForm, site: Site, call: Call, returned: object) -> Iterator[Match]:
    outputs, axes = tensors_in(returned, OUT), {name: form.axes[name] for name in card.card.outputs}
    for found, sizes in _by_inputs(card, form, call.tensors()) if len(axes) == len(outputs) else ():
        inputs = _with_autocast(found, call, outputs)
        divisor = inputs.pop(form.divided_by) if form.divided_by else None
        choices = itertools.product(_numbers(site, call), repeat=len(form.numbers))
        for (views, _), numbers in itertools.product(fits(axes, outputs, sizes), choices):
            params = {**sizes, **dict(zip(form.numbers, numbers, strict=True)), **form.given}
            workload = _workload(card, params, call, inputs)
            taken = parameters_of(loading.op_of(card.card.for_workload(workload)).oracle)
            values = dict.fromkeys(required(taken)) | {name: params[name] for name in names_of(taken) if name in params}
            yield Match(card, form, workload, Adapter(inputs, values, list(views.values()), returned, divisor))


def _trials(call: Call, outputs: Tensors) -> Iterator[Call]:
    """Each has random upstream gradients."""
    upstream = {name: torch.randn_like(each) for name, each in outputs.items() if each.is_floating_point()}
    call = replace(call, upstream=upstream)
    yield call
    call = variations.with_other_values(call)
    yield variations.scaled(call, variations.TINY)
    yield variations.scaled(call, variations.LARGE)


def _agrees(match: Match, call: Call, own: Ran, limit: float) -> bool:
    unused = call.tensors().keys() - {view.path for view in match.adapter.inputs.values()}
    if any(norm_of(own.results[key]) for name in unused if (key := f"grad_{name}") in own.results):
        return False
    for backward, oracle in ((False, with_checked_indices(match.oracle())), (True, match.oracle())):
        try:
            results = run_alone(oracle, call, torch.float32, backward=backward).results
        except torch.OutOfMemoryError:
            raise
        except Exception:  # These tensors are not the card's inputs.
            return False
        for name, wanted in results.items():
            if not norm_of(own.results[name] - wanted) <= limit * norm_of(wanted):
                return False
    return True


@contextlib.contextmanager
def _without_tf32() -> Iterator[None]:
    backends = torch.backends.cuda.matmul, torch.backends.cudnn.conv  # type: ignore[attr-defined]
    before = [each.fp32_precision for each in backends]
    for each in backends:
        each.fp32_precision = "ieee"
    try:
        yield
    finally:
        for each, old in zip(backends, before, strict=True):
            each.fp32_precision = old


def _in_float32(site: Site, trial: Call) -> Ran | None:
    try:
        return run_alone(site.run, trial, torch.float32)
    except torch.OutOfMemoryError:
        raise
    except Exception:  # It is a kernel that lacks this dtype.
        return None


@_without_tf32()
def _find(site: Site, call: Call, cards: Sequence[SiteCard]) -> Match | None:
    forms = [(card, form) for card in cards for form in card.forms if any(_by_inputs(card, form, call.tensors()))]
    if not forms:
        return None
    try:
        with noticing_triton() as is_triton:
            first = run_alone(site.run, call, backward=False)
    except torch.OutOfMemoryError:
        raise
    except Exception:  # It cannot be called again by itself.
        return None
    left = [each for card, form in forms for each in _by_shapes(card, form, site, call, first.returned)]
    stays_in_16_bits = any(is_triton) and precision(call, first.results) != torch.float32
    for trial in _trials(call, first.results) if left else ():
        exact = None if stays_in_16_bits else _in_float32(site, trial)
        own, limit = (exact, _CLOSE) if exact else (run_alone(site.run, trial), _CLOSE_IN_16_BITS)
        if not (left := [each for each in left if _agrees(each, trial, own, limit)]):
            break
    return next(iter(left), None)


def matches(
    samples: Samples, cards: Sequence[SiteCard], progress: Callable[[str], None], notes: list[str]
) -> Iterator[tuple[Sample, Call, Match]]:
    """A site that is called only inside matched ones is left out, since their kernels replace it too."""
    matched = set[Key]()
    for sample in list(samples.by_key.values()):
        call = None  # The next run of the step may need its memory.
        if not all(matched & each for each in sample.enclosed_by) and (call := samples.call_of(sample)):
            progress(f"matching {sample.site.name}")
            try:
                match = _find(sample.site, call, cards)
            except torch.OutOfMemoryError:
                notes.append(f"{sample.site.name} was not compared with the cards, for lack of memory.")
                continue
            if match:
                matched.add(sample.key)
                yield sample, call, match
