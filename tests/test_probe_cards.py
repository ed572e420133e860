import pytest
from hypothesis import given
from hypothesis import strategies as st

from memsheriff_probes.probes.cards import card_named
from probing import GIB


@pytest.mark.parametrize(
    ("name", "gib", "capability", "processors"),
    [
        ("h100", 79.19, (9, 0), 132),
        ("NVIDIA H100 80GB HBM3", 79.19, (9, 0), 132),
        ("NVIDIA H100 PCIe", 79.19, (9, 0), 114),
        ("NVIDIA H100 NVL", 93.1, (9, 0), 132),
        ("NVIDIA A100-SXM4-80GB", 79.25, (8, 0), 108),
        ("A100-SXM4-40GB", 39.49, (8, 0), 108),
        ("A100:40GiB", 40, (8, 0), 108),
        ("H200:16GiB", 16, (9, 0), 132),
        ("NVIDIA H200 MIG 1g.18gb", 16, (9, 0), 16),
        ("NVIDIA H200 MIG 2g.35gb", 32.5, (9, 0), 32),
        ("h200_35gb", 32.5, (9, 0), 26),
        ("NVIDIA H100 80GB HBM3 MIG 1g.10gb:9.75GiB", 9.75, (9, 0), 132),
        ("4090:24GiB", 24, (8, 9), 128),
        ("AMD Instinct MI300X", 191.98, (9, 4), 304),
    ],
)
def test_a_card_has_its_own_memory(name, gib, capability, processors):
    card = card_named(name)

    assert card.memory / GIB == pytest.approx(gib, abs=0.001)
    assert ((card.major, card.minor), card.processors, card.is_known) == (capability, processors, True)
    assert card_named(card.name).memory == card.memory


@pytest.mark.parametrize(
    "name",
    [
        "",
        "NVIDIA",
        "T1000",
        "GH200",
        "H100 96GB",
        "H100 MIG 1g.10gb",
        "H100:",
        "H100:0GiB",
        "H100:40",
        ":4GiB",
    ],
)
def test_a_card_is_never_guessed(name):
    assert card_named(name) is None


def test_the_memory_that_a_log_shows_wins():
    assert card_named("NVIDIA H200", 16 * GIB).name == "H200:16GiB"
    assert card_named("NVIDIA H100 80GB HBM3", round(79.19 * GIB)).name == "H100"


def test_of_an_unlisted_card_only_the_memory_is_known():
    card = card_named("Acme $(X) 9", 24 * GIB)

    assert (card.name, card.memory, card.is_known) == ("Acme-X-9:24GiB", 24 * GIB, False)


@given(st.text("AH1024 GBMIg.-:\n$", max_size=20), st.integers(GIB, 999 * GIB))
def test_a_cards_name_gives_the_same_card_again(name, memory):
    card = card_named(name, memory)

    assert card is None or card_named(card.name) == card
