"""Write a script that reproduces the failure of a scenario with torch and the card alone."""

import ast
import inspect
from collections.abc import Callable, Mapping
from pathlib import Path
from types import ModuleType

from ..protocol.cards import Implementation
from ..scenarios import inputs, step, ties
from ..scenarios.calls import ScenarioCall
from . import binding, comparisons, conditioning, packages

_WORKER = __name__.rsplit(".", 2)[0]

_OPENING = '''"""Reproduces the scenario {name}.

It needs only torch and the card, and exits with 1 while the kernel is wrong.
"""

from __future__ import annotations

import contextlib
import functools
import importlib.util
import inspect
import itertools
import math
import pathlib
import sys
from typing import NamedTuple

import torch
import torch.utils._python_dispatch


def load(file):
    sys.path.append(str(pathlib.Path(file).parent))
    spec = importlib.util.spec_from_file_location(f"loaded_{{len(sys.modules)}}", file)
    sys.modules[spec.name] = module = importlib.util.module_from_spec(spec)
    spec.loader.exec_module(module)
    return module
'''

_MAIN = """def seeded(offset):
    return torch.Generator({device!r}).manual_seed({seed} + offset)


def draw(offset=0, params={params!r}):
    return op.make_inputs(dtype={dtype}, generator=seeded(offset), **params)


{loading}
run = by_name(kernel, {outputs!r}, {state!r})
# An ordinary call comes first, because a kernel may keep state from it.
run_step(run, flattened(draw()), seeded(1), {differentiable!r}, {trained!r})
inputs, plain = draw(), draw()
{edits}inputs, plain = flattened(inputs), flattened(plain)
with contextlib.ExitStack() as stack:
{own_wrappers}    got = run_step(run, inputs, seeded(1), {differentiable!r}, {trained!r})
oracle = by_name({oracle}, {outputs!r}, {state!r})
with contextlib.ExitStack() as stack:
{oracle_wrappers}    wide = widened(plain, torch.{oracle_dtype})
    wanted = run_step(oracle, wide, seeded(1), {differentiable!r}, {trained!r})
{allowances}
wrong, before = False, tensors_of({state!r}, plain)
for name, (form, limits) in {rules!r}.items():
    errors = expected(wanted[name], before.get(name), **form).errors(got[name])
    for measure, limit in limits.items():
        print(f"{{name}}, by {{measure}}: off by {{errors[measure].size:.2e}} (limit {{limit:.2e}})")
        wrong |= errors[measure].size > limit
{functions}sys.exit(int(wrong))
"""

_ALLOWANCES = """
    def solve(move):
        wide = widened(plain, torch.float64)
        return run_step(lambda **inputs: oracle(**move(inputs)), wide, seeded(1), {differentiable!r}, {trained!r})

    for name, each in allowances(solve, {{name: wanted[name] for name in {names!r}}}, {moved!r}, {dtype}).items():
        got[name] = within_allowance(got[name], wanted[name], each)
"""

_FUNCTION = """if (message := objection(op.{name}, nested(got), nested(wanted), nested(plain))) is not None:
    print("{name} fails.", message)
    wrong = True
"""


def _name_in_package(file: Path) -> str:
    """Under `watch`, the file may be in the middle of an edit by now."""
    try:
        return packages.name_in_package(file, file.read_bytes())
    except (OSError, SyntaxError):
        return ""


def _loading(call: ScenarioCall, kernel: Implementation, used: list[Callable[..., object]]) -> str:
    """The lines that define `op` and `kernel`. The definitions that they need are added to `used`."""
    file, name, module = Path(kernel.file), kernel.function, f"load({kernel.file!r})"
    if not kernel.file:
        module = f"importlib.import_module({kernel.module!r})"
    elif dotted := kernel.module or _name_in_package(file):
        used.append(packages.import_from)
        module = f"import_from({kernel.file!r}, {dotted!r})"
    used += [binding.member, binding.bound]
    function = f"op.adapt(module, {name!r}) or " if call.adapts else ""
    function += f"member(module, {name!r})"
    if kernel.settings:
        function = f"functools.partial({function}, **{kernel.settings!r})"
    arguments = f"{function}, {name!r}, op.oracle, {call.card.options_off!r}, {call.card.given!r}"
    return f"op, module = load({call.card.op_file!r}), {module}\nkernel = bound({arguments})"


def script_for(
    call: ScenarioCall,
    kernel: Implementation,
    edits_file: str | None,
    rules: Mapping[str, object],
    ill_conditioned: list[str],
) -> str:
    """`rules` has for each result the keyword arguments of `expected`, and the limits by measure."""
    scenario, card = call.scenario, call.card
    if kernel.file.lower().endswith(".json"):
        return ""  # Only forge can import a solution file.
    used: list[Callable[..., object]] = [
        step.by_name,
        inputs.flattened,
        inputs.widened,
        step.run_step,
        comparisons.expected,
    ]
    functions = {name: each for name in rules if (each := card.comparison_of(name).function)}
    if functions:
        used.append(comparisons.objection)
    allowances = ""
    if ill_conditioned:
        used += [conditioning.allowances, conditioning.within_allowance]
        step_names = {"differentiable": call.differentiable, "trained": call.trained}
        allowances = _ALLOWANCES.format(
            names=ill_conditioned, moved=card.differentiable, dtype=call.dtype, **step_names
        )
    oracle = "op.oracle"
    if card.ties:
        used.append(ties.breaking_ties)
        oracle = f"breaking_ties(op.oracle, {card.outputs!r}, {card.ties!r}, got)"
    lines = {"run": "", "oracle": ""}
    for variable, of_reference in (("run", False), ("oracle", True)):
        for wrapper in call.wrappers(of_reference=of_reference):
            used.append(wrapper.func)
            earlier = f"lambda: draw(2, {call.earlier_params!r})"
            given = "".join(
                f", {key}={earlier if callable(each) else repr(each)}" for key, each in wrapper.keywords.items()
            )
            lines[variable] += f"    {variable} = stack.enter_context({wrapper.func.__name__}({variable}{given}))\n"
    edited = [] if scenario.edit is None else ["inputs"] if scenario.same_result else ["inputs", "plain"]
    main = _MAIN.format(
        loading=_loading(call, card.with_options(kernel), used),
        **{key: getattr(card, key) for key in ("outputs", "state", "oracle_dtype")},
        device=scenario.workload.device,
        seed=scenario.seed,
        params=scenario.workload.params,
        dtype=call.dtype,
        edits="".join(f"load({edits_file!r}).{scenario.edit}({variable})\n" for variable in edited),
        own_wrappers=lines["run"],
        oracle_wrappers=lines["oracle"],
        oracle=oracle,
        allowances=allowances,
        differentiable=call.differentiable,
        trained=call.trained,
        rules={name: rule for name, rule in rules.items() if name not in functions},
        functions="".join(_FUNCTION.format(name=name) for name in dict.fromkeys(functions.values())),
    )
    sources: dict[str, str] = {}
    for function in used:
        _collect(function.__name__, inspect.unwrap(function), sources)
    return "\n\n".join([_OPENING.format(name=scenario.name), *sources.values(), main])


def _collect(name: str, value: object, sources: dict[str, str]) -> None:
    """Add the source of a definition of the worker, after that of the definitions which it uses."""
    if name in sources:
        return
    if isinstance(value, int | float | tuple):
        sources[name] = f"{name} = {value!r}\n"
    elif (inspect.isfunction(value) or inspect.isclass(value)) and value.__module__.startswith(f"{_WORKER}."):
        source, module = inspect.getsource(value), inspect.getmodule(value)
        assert isinstance(module, ModuleType)
        for other in (node.id for node in ast.walk(ast.parse(source)) if isinstance(node, ast.Name)):
            if other != name and other in vars(module):
                _collect(other, vars(module)[other], sources)
        sources[name] = source
