import math

import pytest
import torch

from forgekernel.worker.protocol.runtime import ChannelAddress
from forgekernel.worker.runtime import tolerance
from forgekernel.worker.runtime.cases import same_bits
from forgekernel.worker.runtime.tensor_channel import TensorChannel


def test_a_gradient_without_its_softmax_term_fails_where_a_fixed_tolerance_passes():
    logits = torch.randn(64, 32_000, generator=torch.Generator().manual_seed(0), dtype=torch.float64)
    only_targets = -torch.eye(64, 32_000, dtype=torch.float64) / 64
    truth = logits.softmax(dim=1) / 64 + only_targets
    assert torch.allclose(only_targets, truth, atol=1e-2, rtol=1e-2)
    trusted, wrong = (tolerance.Truth(truth).errors(each.bfloat16())["element"] for each in (truth, only_targets))
    assert wrong.size > tolerance.limit(torch.bfloat16, "element", trusted.size) > trusted.size


@pytest.mark.parametrize("value", [9.0, math.nan, -math.inf])
def test_the_place_is_found_across_slices(monkeypatch, value):
    monkeypatch.setattr(tolerance, "_SLICE_ELEMENTS", 16)
    truth = torch.ones(3, 5, 8, dtype=torch.float64)
    got = truth.float()
    got[2, 1, 6] = value
    errors = tolerance.Truth(truth).errors(got)
    assert (errors["row"].place, errors["element"].place) == ((2, 1), (2, 1, 6))
    expected = [8 / 120**0.5, 8 / 8**0.5, 8 / 2] if value == 9 else [math.inf] * 3
    assert [error.size for error in errors.values()] == pytest.approx(expected)


def test_only_zeros_match_zeros():
    truth = tolerance.Truth(torch.zeros(4, dtype=torch.float64))
    assert {error.size for error in truth.errors(torch.zeros(4)).values()} == {0}
    assert {error.size for error in truth.errors(torch.full((4,), 1e-9)).values()} == {math.inf}


def test_the_limit_follows_the_trusted_error_between_a_floor_and_a_cap():
    limits = [tolerance.limit(torch.bfloat16, "tensor", error) for error in (0, 0.01, math.inf)]
    assert limits == pytest.approx([2**-7, 0.03, 0.05])


def test_tensors_larger_than_the_channel_arrive_whole(tmp_path):
    address = ChannelAddress(50, str(tmp_path / "buffer"))
    sender, receiver = TensorChannel(address), TensorChannel(address)
    sent = {"scalar": torch.tensor(1.5).bfloat16(), "strided": torch.arange(77.0).view(7, 11).T, "ids": torch.arange(9)}
    received = {name: torch.zeros(tensor.shape, dtype=tensor.dtype) for name, tensor in sent.items()}
    for offset in range(0, sum(tensor.nbytes for tensor in sent.values()), 50):
        sender.put(sent, offset)
        receiver.take(received, offset)
    assert all(same_bits(sent[name], received[name]) for name in sent)
