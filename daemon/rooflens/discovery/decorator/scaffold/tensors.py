"""Source text for tensors whose shapes fit one another, chosen by each one's name and use."""

from __future__ import annotations

import re

from rooflens.discovery.decorator.scaffold.usage import NameUsage

DEVICE = "rooflens.device()"
BATCH, HEADS, SEQUENCE, HEAD_SIZE, FEATURES, CHANNELS, SIDE = 8, 16, 128, 64, 1024, 64, 32

_ATTENTION = re.compile(r"x?[qkv]|(query|key|value)(_states)?")
_WEIGHT = re.compile(r"w\d?|w_\w+|\w*weights?\d?|\w+_w|filters?|kernel|table")
_PER_FEATURE = re.compile(r"\w*bias\d?|b\d|gamma|beta|scales?|shift|running_\w+")
_INDICES = re.compile(r"(\w+_)?(indices|index|idx|ids|tokens|positions|pos|offsets)")
_LABELS = re.compile(r"labels?|targets?|classes")
_POSITIVE = re.compile(r"(\w+_)?(var|variance|std|probs?|probabilities|sq)")
_ROTARY = re.compile(r"(freqs_)?(cos|sin)")


class ExampleTensors:
    def __init__(self, usage: NameUsage) -> None:
        self._usage = usage
        names = [each.name for each in usage.callee.parameters]
        convolution = usage.calls(r"(?i)(?:conv|norm|pool)\w*([123])d(_|$)")
        attends = sum(bool(_ATTENTION.fullmatch(name)) for name in names) > 1 and not usage.callee.is_module
        rank = usage.rank(names[0]) if names else None
        if convolution and rank in (None, int(convolution[1]) + 2):
            rank = int(convolution[1]) + 2
        elif rank is None:
            has_sequences = usage.callee.is_module and usage.calls("(?i)attention|softmax|Transformer")
            rank = 4 if attends else 3 if has_sequences or usage.calls("bmm") else 2
        self._rank = rank
        self._has_channels = bool(convolution and rank == int(convolution[1]) + 2) or (rank > 3 and not attends)
        fixed = usage.fixed_features(names[0]) if names and usage.callee.is_module else None
        self.features = fixed or (CHANNELS if self._has_channels else HEAD_SIZE if rank > 3 else FEATURES)
        self.rows = FEATURES if rank < 3 else BATCH
        self.length = FEATURES if rank < 3 else SEQUENCE

    def shape(self, rank: int | None = None) -> list[int]:
        rank = rank or self._rank
        if rank > 2 and self._has_channels:
            return [BATCH, self.features, *[SIDE] * (rank - 2)]
        return [*([BATCH, *[HEADS] * (rank - 3)] if rank > 2 else []), *[self.length] * (rank > 1), self.features]

    def named(self, name: str, kind: str = "", rank: int | None = None) -> str:
        """`kind` and `rank` are what an annotation says, as in `LongTensor`."""
        usage, word = self._usage, name.lower()
        rank = rank or usage.rank(name)
        if kind == "Bool" or (not kind and re.search("mask|^cond", word)):
            is_of_scores = self._rank > 2 and not self._has_channels and usage.calls("(?i)attention|softmax")
            shape = [self.length] * 2 if is_of_scores and not rank else self.shape(rank)
            return f"{_make('rand', shape)} < 0.5"
        if kind in ("Long", "Int") or (not kind and self._holds_integers(name)):
            bound = min(self.shape()[-2:] + usage.index_bounds())
            return f"torch.randint({bound}, {tuple(self._index_shape(name, rank))}, device={DEVICE})"
        is_positive = _POSITIVE.fullmatch(word) or usage.passed_to(name) & {"binary_cross_entropy", "log", "sqrt"}
        return _make("empty" if word == "out" else "rand" if is_positive else "randn", self._float_shape(name, rank))

    def is_known(self, name: str) -> bool:
        return any(kind.fullmatch(name.lower()) for kind in (_WEIGHT, _INDICES, _LABELS)) or "mask" in name

    def _holds_integers(self, name: str) -> bool:
        usage = self._usage
        if _LABELS.fullmatch(name):
            return not usage.calls(r"(?i)mse|l1_?loss|binary_cross|bce|kl_?div|huber") and bool(
                name.startswith("label") or usage.calls("(?i)cross_?entropy|nll|gather|one_hot|arange|scatter")
            )
        is_embedded = usage.is_first_argument(name, "^([Ee]mbedding(_?[Bb]ag)?|one_hot)$")
        return is_embedded or bool(_INDICES.fullmatch(name))

    def _index_shape(self, name: str, rank: int | None) -> list[int]:
        usage = self._usage
        if usage.passed_to(name) & {"gather", "scatter", "scatter_", "scatter_add", "scatter_add_", "take_along_dim"}:
            return self.shape(rank)
        if rank is None and usage.callee.is_module and usage.calls("^Embedding$"):
            rank = 2
        if rank:
            return [BATCH, SEQUENCE, *[1] * rank][:rank] if rank > 1 else [self.rows]
        return self.shape()[:-1] if _LABELS.fullmatch(name) and self._rank > 1 else [self.rows]

    def _float_shape(self, name: str, rank: int | None) -> list[int]:
        usage, word = self._usage, name.lower()
        if _WEIGHT.fullmatch(word):
            if any(each.startswith("conv") for each in usage.passed_to(name)):
                return [self.features, self.features, *[3] * (self._rank - 2)]
            is_vector = usage.calls("(?i)norm|sqrt|cross_entropy|prelu") or "norm" in usage.callee.function.name.lower()
            return [self.features] * (rank or (1 if is_vector and not usage.is_matrix(name) else 2))
        takes_bias = word == "b" and usage.passed_to(name) & {"linear", "layer_norm", "conv1d", "conv2d"}
        if rank is None and (takes_bias or _PER_FEATURE.fullmatch(word)):
            is_of_scores = "bias" in word and usage.calls("(?i)attention|softmax") and self._rank > 2
            return [self.length] * 2 if is_of_scores else [self.features]
        return self.shape(rank or (min(2, self._rank) if _ROTARY.fullmatch(word) else None))


def _make(factory: str, shape: list[int]) -> str:
    return f"torch.{factory}({', '.join(map(str, shape))}, device={DEVICE})"
