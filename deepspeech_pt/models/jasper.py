"""Jasper (Li et al., 2019) and QuartzNet (Kriman et al., 2019): blocks of 1-D convolutions.

Activations are rows [frames of all clips, channels]. In training the rows hold no padding, so
batch normalisation never counts any.
"""

import torch
from torch import Tensor, nn

from deepspeech_pt.config.architectures import Jasper
from deepspeech_pt.config.model import ModelDescription
from deepspeech_pt.config.recipe import Recipe
from deepspeech_pt.models.network import Dropout, Network, sent_to, within_lengths


class _Clips:
    """Converts between rows and a batch [clips, frames, channels] whose padding is zero."""

    def __init__(self, padded: Tensor, lengths: Tensor, leave_out_padding: bool) -> None:
        self._shape = padded.shape[:2]
        is_real = within_lengths(lengths, padded.shape[1]).flatten()
        self._is_real = sent_to(is_real[:, None], padded.device)
        self._kept = None
        if leave_out_padding:
            self._kept = sent_to(is_real.nonzero()[:, 0], padded.device)

    def to_rows(self, padded: Tensor) -> Tensor:
        rows = padded.flatten(0, 1)
        return rows if self._kept is None else rows.index_select(0, self._kept)

    def to_padded(self, rows: Tensor) -> Tensor:
        if self._kept is None:
            rows = rows * self._is_real
        else:
            rows = rows.new_zeros(len(self._is_real), rows.shape[1]).index_copy_(
                0, self._kept, rows
            )
        return rows.view(*self._shape, -1)


class _Norm(nn.BatchNorm1d):
    def forward(self, rows: Tensor) -> Tensor:
        # A frozen layer keeps its statistics too, and a single frame has none.
        measures = self.training and self.weight.requires_grad and len(rows) > 1
        return nn.functional.batch_norm(
            rows, self.running_mean, self.running_var, self.weight, self.bias, measures
        )


class _Convolution(nn.Module):
    """With its batch normalisation. A separable one filters each channel, then mixes them."""

    def __init__(
        self,
        inputs: int,
        outputs: int,
        kernel: int,
        separable: bool,
        stride: int = 1,
        dilation: int = 1,
    ) -> None:
        super().__init__()
        # Only 2-D convolutions have kernels that take the channels last, as rows have them.
        self.filter = nn.Conv2d(
            inputs,
            inputs if separable else outputs,
            (1, kernel),
            (1, stride),
            (0, dilation * (kernel // 2)),
            (1, dilation),
            groups=inputs if separable else 1,
            bias=False,
        )
        self.mix = nn.Linear(inputs, outputs, bias=False) if separable else nn.Identity()
        self.norm = _Norm(outputs)

    def filtered(self, padded: Tensor) -> Tensor:
        outputs: Tensor = self.filter(padded.transpose(1, 2).unsqueeze(2))
        return outputs.flatten(2).transpose(1, 2)

    def mixed(self, filtered: Tensor, clips: _Clips) -> Tensor:
        rows: Tensor = self.norm(self.mix(clips.to_rows(filtered)))
        return rows

    def forward(self, rows: Tensor, clips: _Clips) -> Tensor:
        return self.mixed(self.filtered(clips.to_padded(rows)), clips)


class _Block(nn.Module):
    """`sources` are the widths of the outputs that it has residuals from. The last is its input."""

    def __init__(
        self, sources: list[int], width: int, kernel: int, repeats: int, separable: bool
    ) -> None:
        super().__init__()
        inputs = [sources[-1]] + [width] * (repeats - 1)
        self.convolutions = nn.ModuleList(_Convolution(n, width, kernel, separable) for n in inputs)
        self.residuals = nn.ModuleList(_pointwise(source, width) for source in sources)

    def forward(self, earlier: list[Tensor], clips: _Clips, activate: nn.Module) -> Tensor:
        first, *others = self.convolutions
        rows: Tensor = first(earlier[-1], clips)
        for convolution in others:
            rows = convolution(activate(rows), clips)
        for residual, source in zip(self.residuals, earlier, strict=True):
            rows = rows + residual(source)
        return rows


class JasperNetwork(Network):
    feature_mean: Tensor
    feature_scale: Tensor

    def __init__(self, description: ModelDescription) -> None:
        super().__init__(description)
        sizes, features = description.architecture, description.features.width
        assert isinstance(sizes, Jasper)
        layout, separable = sizes.layout, sizes.separable
        self._first_source = 0 if sizes.dense_residuals else -1
        self.register_buffer("feature_mean", torch.zeros(features))
        self.register_buffer("feature_scale", torch.ones(features))

        widths = [sizes.n_hidden]
        self.first = _Convolution(features, widths[0], layout.first_kernel, separable, sizes.stride)
        self.blocks = nn.ModuleList()
        for kernel, factor in layout.blocks:
            sources, width = widths[self._first_source :], round(factor * sizes.n_hidden)
            self.blocks.append(_Block(sources, width, kernel, layout.repeats, separable))
            widths.append(width)
        dilated, hidden = (round(factor * sizes.n_hidden) for factor in layout.last_widths)
        self.dilated = _Convolution(widths[-1], dilated, layout.last_kernel, separable, dilation=2)
        self.hidden = _pointwise(dilated, hidden)
        self.output = nn.Linear(hidden, len(description.alphabet) + 1)
        self.dropout = Dropout(0)
        self.activate = nn.Sequential(nn.ReLU(), self.dropout)

    def forward(self, inputs: Tensor, lengths: Tensor) -> Tensor:
        is_real = sent_to(within_lengths(lengths, inputs.shape[1]), inputs.device)
        normalised = (inputs - self.feature_mean) * self.feature_scale * is_real[..., None]
        strided = self.first.filtered(normalised)
        clips = _Clips(strided, self.output_frames(lengths), leave_out_padding=self.training)
        outputs = [self.activate(self.first.mixed(strided, clips))]
        for block in self.blocks:
            outputs = outputs[self._first_source :]
            outputs.append(self.activate(block(outputs, clips, self.activate)))
        rows = self.activate(self.hidden(self.activate(self.dilated(outputs[-1], clips))))
        return clips.to_padded(self.output(rows).float()).log_softmax(-1)

    def layers(self) -> list[nn.Module]:
        return [self.first, *self.blocks, self.dilated, self.hidden, self.output]

    def configure(self, recipe: Recipe) -> None:
        self.dropout.p = recipe.dropout_rate

    def set_input_statistics(self, mean: Tensor, deviation: Tensor) -> None:
        self.feature_mean.copy_(mean)
        self.feature_scale.copy_(1 / deviation)


def _pointwise(inputs: int, outputs: int) -> nn.Module:
    return nn.Sequential(nn.Linear(inputs, outputs, bias=False), _Norm(outputs))
