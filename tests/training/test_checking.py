"""A call that does not fit in memory in float64 is still judged, or refused with that reason."""

import pytest
import torch

from forgekernel.worker.training import CannotStudy
from forgekernel.worker.training.calls import Call, Modes
from forgekernel.worker.training.checking import Expected


def sine(call):
    if (x := call.arguments["x"]).dtype == torch.float64:
        raise torch.OutOfMemoryError
    return x.sin()


def with_its_gradient_off(call):
    x = call.arguments["x"].float()
    return (x + 0.02 * (x - x.detach())).sin().bfloat16()


def call_in(dtype):
    x, upstream = torch.randn(2, 64, 64, dtype=dtype, generator=torch.Generator().manual_seed(0))
    return Call({"x": x.requires_grad_()}, 1, Modes.now(), {"out": upstream})


def test_a_16_bit_site_is_compared_in_float32():
    expected = Expected(sine, None, call_in(torch.bfloat16))
    assert (honest := expected.check(sine)).in_float32 and not honest.faults
    assert "The relative error of grad_x is 2.0" in expected.check(with_its_gradient_off).faults[0]


def test_a_float32_site_is_refused():
    with pytest.raises(CannotStudy, match="too little memory"):
        Expected(sine, None, call_in(torch.float32))
