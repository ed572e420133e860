"""A project's own tests, which know nothing of the probe."""

import pytest
import torch

MIB = 2**20


@pytest.mark.parametrize("size", [8, 2])
def test_buffer(size):
    buffer = torch.empty(size * MIB, dtype=torch.uint8, device="cuda")
    assert buffer.is_cuda


def test_too_large():
    torch.empty(100 * 1024 * MIB, dtype=torch.uint8, device="cuda")


def test_learns():
    weights = torch.randn(MIB // 4, device="cuda")
    assert weights.mean().item() < 0.1
    later = torch.empty(2 * MIB, dtype=torch.uint8, device="cuda")
    assert later.is_cuda


def test_on_the_host():
    assert torch.ones(3).sum() == 3


@pytest.mark.skipif(torch.cuda.device_count() < 2, reason="needs two cards")
def test_two_cards():
    torch.ones(1, device="cuda:1")
