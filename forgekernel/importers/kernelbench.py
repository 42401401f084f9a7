"""Make a card from a KernelBench problem: a file with `Model`, `get_inputs` and `get_init_inputs`."""

import inspect
from pathlib import Path

import torch

from forgekernel.errors import UsageError
from forgekernel.importers import sizes
from forgekernel.importers.draft import SMALL, Draft, NotFinite, argument_name

# A step of this much work takes a few milliseconds on one CPU core.
_SMALL_WORK = 2e6
# A job holds about 16 times the forward pass's tensors: twice for the gradients, and then the oracle's in float64,
# the trusted reference's, and several steps of each side.
_GPU_BYTES = 80e9 / 16

_EAGER = '''"""The problem's own model."""

from _problem import Model as ModelNew  # noqa: F401
'''
_COMPILED = '''"""torch.compile of the problem's own model, for each shape apart."""

import torch
from _problem import Model


class ModelNew(Model):
    forward = torch.compile(Model.forward, dynamic=False, fullgraph=True)
'''
_EXAMPLE = '''"""A solution in KernelBench's form. Put your kernels in `forward`, and keep the parameters' shapes."""

from _problem import Model


class ModelNew(Model):
    def forward(self, *inputs):
        return super().forward(*inputs)
'''


def import_problem(file: Path, draft: Draft) -> None:
    helper, source = draft.copy_helper("_kernelbench.py"), file.read_bytes()
    draft.write("_problem.py", source)
    problem = helper.module_with(file, {})
    if missing := [name for name in ("Model", "get_inputs", "get_init_inputs") if not hasattr(problem, name)]:
        raise UsageError(f"It is no KernelBench problem, because it does not define {', '.join(missing)}.")

    def tracer(chosen: sizes.Sizes) -> sizes.Trace:
        return sizes.trace(helper.module_with(file, chosen), problem.Model)

    full = sizes.constants_of(source, vars(problem))
    fitting = sizes.shrunk(tracer, full, lambda each: each.bytes, _GPU_BYTES)
    small = sizes.with_few_groups(tracer, sizes.shrunk(tracer, fitting, lambda each: each.work, _SMALL_WORK))
    on_gpu, on_cpu = ({name: each for name, each in some.items() if each != full[name]} for some in (fitting, small))
    draft.keys["defaults"] = full | {"signed": True}
    dtype = getattr(problem, "forge_dtype", "float32")
    draft.keys["workloads"] = {
        "reduced" if on_gpu else "full": {"dtype": dtype, "params": on_gpu},
        SMALL: {"device": "cpu", "dtype": dtype, "params": on_cpu},
    }
    draft.keys["ranges"] = sizes.ranges_of(tracer, small)
    if on_gpu:
        changes = ", ".join(f"{name} = {each} for {full[name]}" for name, each in on_gpu.items())
        draft.notes.append(f"So that the oracle fits in 80 GB, the GPU workload has {changes}. --param sets them back.")

    module = helper.module_with(file, small)
    model = helper.built(problem.Model, module.get_init_inputs())
    inputs, parameters = _names(model, len(module.get_inputs()))
    call = f'Problem(Path(__file__).with_name("_problem.py"), {inputs}, {parameters})'
    imports = "from pathlib import Path\n\nfrom _kernelbench import Problem"
    op = draft.write_op(imports, call, [*inputs, *parameters, "init"])
    # A module makes its own parameters. FSDP may move them to any address, but gives them no other strides.
    draft.keys["constant"] = draft.keys["contiguous"] = list(parameters)
    try:
        draft.examine(op)
    except NotFinite:
        draft.keys["defaults"]["signed"] = False
        draft.examine(op)
        draft.notes.append(
            "The problem is not defined for negative inputs, so it is checked on its own, positive ones."
        )
    draft.notes += getattr(problem, "forge_notes", [])
    draft.add_checks(op, op.adapt(problem, "Model"), getattr(problem, "forge_checks", {}))
    if helper.has_dropout(model):
        draft.notes.append("Dropout draws random numbers, so it is switched off in every check and timing.")
    if buffers := [name for name, _ in model.named_buffers()]:
        draft.notes.append(f"The model runs in training mode. Its updates of {', '.join(buffers)} are not checked.")
    draft.write("references/torch.py", _EAGER)
    draft.write("references/compile.py", _COMPILED)
    draft.write("candidates/example.py", _EXAMPLE)
    draft.finish(f"{file.stem}, in KernelBench's form: ModelNew.forward({', '.join(inputs)})")


def _names(model: torch.nn.Module, count: int) -> tuple[list[str], dict[str, str]]:
    """Those of the inputs, and for each parameter its name as an input and in the model."""
    named = [
        each.name for each in inspect.signature(model.forward).parameters.values() if each.kind < each.VAR_POSITIONAL
    ]
    inputs: list[str] = []
    for name in [*named, *(f"input{number}" for number in range(len(named), count))][:count]:
        inputs.append(argument_name(name, ["init", *inputs]))
    parameters: dict[str, str] = {}
    for dotted, _ in model.named_parameters():
        parameters[argument_name(dotted, ["init", *inputs, *parameters])] = dotted
    return inputs, parameters
