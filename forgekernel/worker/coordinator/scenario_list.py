"""List the scenarios of one workload. These are pure functions of data."""

import itertools
import math
import random
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from typing import get_args

from ..protocol.cards import CardSpec, Workload
from ..protocol.scenarios import (
    Autograd,
    ChangedConstants,
    Layout,
    LayoutName,
    Outline,
    Range,
    Scenario,
    ScenarioSettings,
    Variation,
    free_ranges,
)

# The first size that a 16-bit index, or the second or third axis of a CUDA grid, cannot reach. It is also a prime.
LONG = 65537
# Nothing, one, a prime, and one more or less than the usual block sizes.
_SIZES = (0, 1, 7, 63, 65, 127, 129, 257)
_MORE_SIZES = (2, 3, 15, 17, 31, 33, 255, 511, 513, 1023, 1025, 4095, 4097)
_DRAWS, _MORE_DRAWS = 1, 6
# The other axes of a long tensor.
_SHORT = 3
_ODD = 67
_DTYPES = ("bfloat16", "float16", "float32")
# The least number of axes with more than one entry for which a layout differs from the contiguous one.
_LEAST_AXES = {"sliced": 1, "transposed": 2, "permuted": 3, "unaligned": 0, "broadcast": 1}

# Alternatives for one scenario, of which the first that is small enough runs.
Choices = list[Scenario]


def resized(scenario: Scenario, sizes: Mapping[str, int]) -> Scenario:
    """Of a list, the middle entry gets the size."""
    params = dict(scenario.workload.params)
    for name, size in sizes.items():
        value = params[name]
        params[name] = (
            [*value[: len(value) // 2], size, *value[len(value) // 2 + 1 :]] if isinstance(value, list) else size
        )
    return _with_params(scenario, params)


def _with_params(scenario: Scenario, params: Mapping[str, object]) -> Scenario:
    return replace(scenario, workload=replace(scenario.workload, params={**scenario.workload.params, **params}))


def _allowed(size: int, allowed: Range) -> int:
    """The nearest size that the range has."""
    step = allowed.multiple_of
    return min(max(-(-size // step), -(-allowed.min // step)), allowed.max // step) * step


def odd_shape(base: Scenario, ranges: Mapping[str, Range]) -> Scenario:
    """No block size divides its axes, so every mask is needed."""
    free = free_ranges(base.workload, ranges).items()
    return resized(base, {name: _allowed(min(_ODD, each.small + 1), each) for name, each in free if not each.values})


def shapes_of_checks(
    base: Scenario, timed: Workload, checks: Sequence[Workload], ranges: Mapping[str, Range]
) -> Iterator[Scenario]:
    """The card's checks may give an odd size to an axis that scenarios leave alone, such as a width."""
    fixed = [name for name, value in timed.params.items() if type(value) is int]
    fixed = [name for name in fixed if name not in free_ranges(timed, ranges)]
    for check in (each for each in checks if each.name.startswith(f"{timed.name}/")):
        if sizes := {name: check.params[name] for name in fixed if check.params[name] != timed.params[name]}:
            yield _with_params(odd_shape(base, ranges), sizes)


def scenarios_of(base: Scenario, card: CardSpec, outline: Outline, settings: ScenarioSettings) -> Iterator[Choices]:
    layouts, uses = _layouts(base, card, outline), _autograd(base, card, outline)
    variations = layouts | uses
    if _tensors(card.constant, outline):
        variations |= {"state/rewritten": ChangedConstants(True), "state/replaced": ChangedConstants(False)}
    yield from ([replace(base, name=name, variations=[each])] for name, each in variations.items())
    if sample := settings.samples.get(base.workload.name):
        yield [replace(base, name="values/captured", variations=[sample])]
    # Some values do harm only in a partly filled block, whose padding is then larger or smaller than all of them.
    for shape in (base, odd_shape(base, settings.ranges)):
        yield from ([each] for each in _of_the_card(shape, settings))
    yield from _shapes(base, settings)
    if settings.thorough:
        yield from _other_dtypes(base, settings)
        # A layout may select another code path, which has to handle a frozen input too.
        for name, layout in layouts.items():
            frozen = f"autograd/frozen/{layout.tensor}"
            if layout.layout == "sliced" and not layout.upstream and frozen in uses:
                yield [replace(base, name=f"{name}+{frozen}", variations=[layout, uses[frozen]])]


def _tensors(arguments: Sequence[str] | None, outline: Outline) -> list[str]:
    """The inputs that are tensors of these arguments, or of any. Of a list, only the first and the last."""
    members: dict[str, list[str]] = {}
    for name in outline.input_shapes:
        members.setdefault(name.partition("[")[0], []).append(name)
    chosen = (members[each] for each in (members if arguments is None else arguments) if each in members)
    return list(dict.fromkeys(name for names in chosen for name in (names[0], names[-1])))


def _layouts(base: Scenario, card: CardSpec, outline: Outline) -> dict[str, Layout]:
    tensors = [(name, outline.input_shapes[name], False) for name in _tensors(None, outline)]
    if base.phase == "train":
        tensors += [(name, shape, True) for name, shape in outline.output_shapes.items()]
    found = {}
    for (name, shape, upstream), layout in itertools.product(tensors, get_args(LayoutName)):
        if layout != "unaligned" and not upstream and name in _tensors(card.contiguous, outline):
            continue
        # Offsets and the like stop being valid when all their entries are equal.
        is_structure = name in _tensors(card.constant, outline) and name in outline.integer_inputs
        # Elements that share their memory cannot each be updated.
        is_state = name in _tensors(card.state, outline)
        if sum(size > 1 for size in shape) >= _LEAST_AXES[layout] and not (
            layout == "broadcast" and (is_structure or is_state)
        ):
            found[f"layout/{'upstream-' if upstream else ''}{name}/{layout}"] = Layout(layout, name, upstream)
    return found


def _autograd(base: Scenario, card: CardSpec, outline: Outline) -> dict[str, Variation]:
    uses = [Autograd("autocast")]
    if base.phase == "train":
        trained = list(outline.output_shapes)
        uses += [Autograd("frozen", name) for name in _tensors(card.trained_inputs(base.workload), outline)]
        uses += [Autograd("unused", name) for name in trained if len(trained) > 1]
        uses += [Autograd("second-backward"), Autograd("checkpoint")]
        uses += [Autograd("shared-upstream"), Autograd("loss-scale")]
        if not any(outline.output_shapes[name] for name in trained):
            uses.append(Autograd("unit-upstream"))
    return {f"autograd/{each.use}/{each.tensor}".removesuffix("/"): each for each in uses}


def _of_the_card(base: Scenario, settings: ScenarioSettings) -> Iterator[Scenario]:
    for name, table in settings.of_the_card.items():
        applies = table.params.keys() <= base.workload.params.keys() and (base.phase == "train" or not table.loss_scale)
        if applies and (settings.thorough or not table.thorough):
            scenario = _with_params(base, table.params)
            yield replace(
                scenario,
                name=f"values/{name}",
                workload=replace(scenario.workload, dtype=table.dtype or base.workload.dtype),
                variations=[Autograd("loss-scale")] if table.loss_scale else [],
                edit=table.edit,
                same_result=table.same_result,
            )


def _sizes(allowed: Range, *, thorough: bool) -> Sequence[int]:
    if allowed.values:
        return allowed.values
    edge = 1 << (max(allowed.max - 1, 1).bit_length() - 1)
    wanted = (*_SIZES, edge - 1, edge + 1, *(_MORE_SIZES if thorough else ()))
    return sorted({_allowed(size, allowed) for size in wanted if allowed.min <= size <= allowed.max})


def _shapes(base: Scenario, settings: ScenarioSettings) -> Iterator[Choices]:
    ranges = {name: each for name, each in settings.ranges.items() if name in base.workload.params}
    ranges = {name: each for name, each in ranges.items() if settings.thorough or not each.thorough}
    for name, allowed in ranges.items():
        for size in _sizes(allowed, thorough=settings.thorough):
            yield [replace(resized(base, {name: size}), name=f"shape/{name}={size}")]
            if allowed.thorough:
                # Kernels often have a code path of their own for a narrow axis, with masks of its own.
                odd = resized(odd_shape(base, ranges), {name: size})
                yield [replace(odd, name=f"shape/{name}={size}")]
    yield from _long_shapes(base, settings)
    dice, free = random.Random(base.seed), free_ranges(base.workload, ranges)
    for _ in range((_MORE_DRAWS if settings.thorough else _DRAWS) if free else 0):
        sizes = {name: _draw(dice, each) for name, each in free.items()}
        yield [replace(resized(base, sizes), name="shape/random")]


def _draw(dice: random.Random, allowed: Range) -> int:
    if allowed.values:
        return dice.choice(allowed.values)
    return _allowed(round(math.exp(dice.uniform(math.log(max(1, allowed.min)), math.log(allowed.max)))), allowed)


def _long_shapes(base: Scenario, settings: ScenarioSettings) -> Iterator[Choices]:
    free = free_ranges(base.workload, settings.ranges)
    short = {
        name: min(value, _allowed(_SHORT, each))
        for name, each in free.items()
        if isinstance(value := base.workload.params[name], int) and not each.values
    }
    for name, allowed in free.items():
        if allowed.long:
            size = -(-LONG // allowed.multiple_of) * allowed.multiple_of
            scenario = replace(resized(base, short | {name: size}), name=f"shape/{name}={size}")
            yield [scenario, _with_params(scenario, allowed.when_long)]


def _other_dtypes(base: Scenario, settings: ScenarioSettings) -> Iterator[Choices]:
    for dtype in (each for each in _DTYPES if each != base.workload.dtype):
        other = replace(base, name=f"dtype/{dtype}", workload=replace(base.workload, dtype=dtype))
        yield [other]
        yield [odd_shape(other, settings.ranges)]
        # A sum that is kept in 16 bits shows only over many terms.
        for choices in _long_shapes(other, settings) if dtype == "bfloat16" else ():
            yield [replace(each, name=f"{other.name}+{each.name}") for each in choices]
