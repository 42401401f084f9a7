"""Turn the description of a scenario into its inputs and its wrappers, and run it."""

import contextlib
import functools
from types import ModuleType
from typing import Any, assert_never

import torch

from ..protocol.cards import CardSpec
from ..protocol.scenarios import (
    Autograd,
    ChangedConstants,
    Configs,
    Guarded,
    Layout,
    Repeated,
    Sampled,
    Scenario,
    Variation,
)
from . import autograd, autotune, guards, huge, layout, samples, state
from .inputs import argument_of, flattened, widened
from .step import Run, Tensors, run_step

# A function of this package, with all its arguments but the kernel.
Wrapper = functools.partial[Any]


class ScenarioCall:
    def __init__(self, scenario: Scenario, card: CardSpec, op: ModuleType, edits: ModuleType | None) -> None:
        self.scenario, self.card, self._op, self._edits = scenario, card, op, edits
        self.adapts = hasattr(op, "adapt")
        self.dtype: torch.dtype = getattr(torch, scenario.workload.dtype)
        self.differentiable = card.trained_inputs(scenario.workload) if scenario.phase == "train" else []
        self.trained = [name for name in card.outputs if name not in card.auxiliary]
        # Lists such as packed lengths are rotated, so constants that follow from them change but keep their shape.
        self.earlier_params = {
            name: [*value[1:], *value[:1]] if isinstance(value, list) else value
            for name, value in scenario.workload.params.items()
        }

    def _generator(self, seed: int) -> torch.Generator:
        return torch.Generator(self.scenario.workload.device).manual_seed(seed)

    def draw_earlier(self) -> dict[str, Any]:
        generator = self._generator(self.scenario.seed + 2)
        inputs: dict[str, Any] = self._op.make_inputs(dtype=self.dtype, generator=generator, **self.earlier_params)
        return inputs

    def inputs(self, *, of_reference: bool) -> dict[str, Any]:
        scenario, generator = self.scenario, self._generator(self.scenario.seed)
        inputs: dict[str, Any] = self._op.make_inputs(dtype=self.dtype, generator=generator, **scenario.workload.params)
        if scenario.edit and not (of_reference and scenario.same_result):
            getattr(self._edits, scenario.edit)(inputs)
        return flattened(inputs)

    def wrappers(self, *, of_reference: bool) -> list[Wrapper]:
        """Innermost first. A reference gets only those that change the right answer."""
        pairs = (self._wrappers_of(each) for each in self.scenario.variations)
        return [wrapper for pair in pairs if (wrapper := pair[of_reference])]

    def _wrappers_of(self, variation: Variation) -> tuple[Wrapper, Wrapper | None]:
        """The candidate's, and a reference's."""
        card, bind = self.card, functools.partial
        match variation:
            case Layout(kind, name, upstream):
                overwritable = card.overwritable_upstream if upstream else argument_of(name) in card.writable
                own = bind(layout.with_layout, name=name, layout=kind, upstream=upstream, overwritable=overwritable)
                values = bind(layout.with_broadcast_values, name=name, upstream=upstream)
                return own, values if kind == "broadcast" else None
            case Autograd():
                own = self._autograd_wrapper(variation)
                return own, own if variation.use in ("frozen", "unused", "loss-scale", "unit-upstream") else None
            case ChangedConstants(in_place):
                wrap = state.with_changed_constants
                return bind(wrap, names=card.constant, in_place=in_place, draw_earlier=self.draw_earlier), None
            case Guarded():
                return bind(guards.with_guards), None
            case Configs(places):
                return bind(autotune.with_configs, places=places), None
            case Repeated(count, axes, powers):
                return bind(huge.with_repeated_inputs, count=count, axes=axes, powers=powers), None
            case Sampled(sample_file):
                own = bind(samples.with_sampled_values, file=sample_file)
                return own, own
        assert_never(variation)

    def _autograd_wrapper(self, variation: Autograd) -> Wrapper:
        card, bind = self.card, functools.partial
        half = torch.float16 if self.dtype == torch.float16 else torch.bfloat16
        wrappers: dict[str, Wrapper] = {
            "frozen": bind(autograd.with_frozen_input, name=variation.tensor),
            "unused": bind(autograd.with_unused_output, name=variation.tensor),
            "second-backward": bind(autograd.with_second_backward),
            "checkpoint": bind(autograd.with_checkpoint, overwritable=card.writable),
            "shared-upstream": bind(autograd.with_shared_upstream, overwritable=card.overwritable_upstream),
            "loss-scale": bind(autograd.with_loss_scale),
            "unit-upstream": bind(autograd.with_unit_upstream),
            "autocast": bind(autograd.with_autocast, device=self.scenario.workload.device, dtype=half),
        }
        return wrappers[variation.use]

    def run(self, run: Run, *, of_reference: bool, dtype: torch.dtype | None = None) -> Tensors:
        """With `dtype`, the floating-point inputs are converted to it, as for the oracle."""
        inputs = self.inputs(of_reference=of_reference)
        with contextlib.ExitStack() as stack:
            for wrapper in self.wrappers(of_reference=of_reference):
                run = stack.enter_context(wrapper(run))
            inputs = widened(inputs, dtype) if dtype else inputs
            return run_step(run, inputs, self._generator(self.scenario.seed + 1), self.differentiable, self.trained)
