"""A problem in KernelBench's form, and solutions of it."""

import textwrap

PROBLEM = """\
import torch
import torch.nn as nn

class Model(nn.Module):
    def __init__(self, width, hidden):
        super().__init__()
        self.up = nn.Linear(width, hidden)
        self.down = nn.Linear(hidden, width)

    def forward(self, x):
        return self.down(torch.tanh(self.up(x)))

rows = 8
width = 16
hidden = 2 * width

def get_inputs():
    return [torch.rand(rows, width)]

def get_init_inputs():
    return [width, hidden]
"""
LAYERS = "self.up = nn.Linear(width, hidden)\nself.down = nn.Linear(hidden, width)"
RIGHT = "return self.down(2 * torch.sigmoid(2 * self.up(x)) - 1)"
WRONG = "return self.down(torch.sigmoid(self.up(x)))"


def solution(
    forward=RIGHT, layers=LAYERS, parameters="width, hidden", inputs="x", setup="import torch\nfrom torch import nn"
):
    def indented(lines):
        return textwrap.indent(textwrap.dedent(lines).strip(), " " * 8)

    return (
        f"{setup}\n\nclass ModelNew(nn.Module):\n    def __init__(self, {parameters}):\n        super().__init__()\n"
        f"{indented(layers)}\n\n    def forward(self, {inputs}):\n{indented(forward)}\n"
    )
