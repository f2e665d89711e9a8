"""The choice of a card, on a pretended machine."""

import pytest
import torch

import oedtoolkit as oed
from oedtoolkit.surrogate import devices
from oedtoolkit.surrogate.devices import choose_device


@pytest.fixture
def machine(monkeypatch):
    """Sets up cards, each of which torch's build can or cannot run on."""

    def install(*works):
        def run(card):
            if not works[card.index]:
                raise RuntimeError("no kernel image is available\nMore advice")

        monkeypatch.setattr(torch.cuda, "is_available", lambda: bool(works))
        monkeypatch.setattr(torch.cuda, "device_count", lambda: len(works))
        monkeypatch.setattr(torch.cuda, "current_device", lambda: 0)
        monkeypatch.setattr(devices, "_run_a_kernel", run)

    return install


@pytest.mark.parametrize(
    ("cards", "name", "chosen"),
    [
        ((), "auto", "cpu"),
        ((True,), "cpu", "cpu"),
        ((True, True), "auto", "cuda:0"),
        ((True, True), "cuda:1", "cuda:1"),
        ((False, True), "auto", "cuda:1"),
        ((False, True), "cuda", "cuda:1"),
    ],
)
def test_a_card_that_works_is_chosen(machine, cards, name, chosen):
    machine(*cards)
    assert choose_device(name) == torch.device(chosen)


def test_auto_says_why_it_passes_over_the_only_card(machine):
    machine(False)
    with pytest.warns(UserWarning, match=r"cuda:0 \(no kernel image is available\), so the CPU"):
        assert choose_device("auto") == torch.device("cpu")


@pytest.mark.parametrize(
    ("cards", "name", "message"),
    [
        ((), "cuda", "finds no GPU"),
        ((True, True), "cuda:2", "last card is 'cuda:1'"),
        ((False, True), "cuda:0", "cannot run on cuda:0"),
        ((True,), "cuda:-1", "must be one of"),
        ((True,), 0, "must be one of"),
    ],
)
def test_a_card_that_cannot_be_used_is_refused(machine, cards, name, message):
    machine(*cards)
    with pytest.raises(oed.InputError, match=message):
        choose_device(name)
