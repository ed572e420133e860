"""The simulated card. What is meant for `cuda` goes to the meta device, whose tensors have only shapes.

`card` puts it together. `devices` and `operations` are the two hooks into torch, `memory` does the counting,
and each other module stands in for one thing that a card has.
"""
