"""Mozilla DeepSpeech's network: three dense layers, a forward LSTM, and two more."""

import math
from collections.abc import Sequence

import numpy as np
import torch
from torch import Tensor, nn

from deepspeech_pt.audio.feature_settings import FeatureSettings
from deepspeech_pt.config.architectures import DeepSpeech
from deepspeech_pt.config.model import ModelDescription
from deepspeech_pt.config.recipe import Recipe
from deepspeech_pt.models.network import (
    BatchTensors,
    Dropout,
    Network,
    TrainingPass,
    sent_to,
    within_lengths,
)
from deepspeech_pt.models.regularisers import alignment_shares, shuffled_in_pieces, with_vtlp

_NEVER = -1e4  # as a log-probability
_MEAN_PIECE = 400  # milliseconds between the cuts of a splice
_BANDS = 40  # of the mel filters whose logarithms the coefficients sum
_BAND_SPREAD = 1.5  # of those logarithms

# Of the first layer's basis. A frame that far away counts half, and so does that coefficient.
_HALF_MILLISECONDS, _HALF_COEFFICIENT = 50, 16
_CORRELATION_MILLISECONDS = 123  # over which that of a coefficient with itself falls to 1 / e
_WHITENING = 0.7  # 1 would make every rate of change count alike, noise too


class _Dense(nn.Module):
    def __init__(self, inputs: int, sizes: DeepSpeech) -> None:
        super().__init__()
        self.linear = _glorot_linear(inputs, sizes.n_hidden)
        self.clip = nn.Hardtanh(0, sizes.relu_clip)
        self.norm = nn.LayerNorm(sizes.n_hidden, eps=1e-12) if sizes.layer_norm else nn.Identity()
        self.dropout = Dropout(0)

    def forward(self, inputs: Tensor) -> Tensor:
        outputs: Tensor = self.dropout(self.norm(self.clip(self.linear(inputs))))
        return outputs


class DeepSpeechNetwork(Network):
    feature_mean: Tensor
    feature_scale: Tensor
    cosines: Tensor  # [bands, coefficients]
    from_cosines: Tensor  # its pseudo-inverse
    _lead_in_frames = 0
    _voice_variation = _splice = 0.0

    def __init__(self, description: ModelDescription) -> None:
        super().__init__(description)
        sizes, width = description.architecture, description.features.width
        assert isinstance(sizes, DeepSpeech)
        self.register_buffer("feature_mean", torch.zeros(width))
        self.register_buffer("feature_scale", torch.ones(width))
        angles = math.pi / _BANDS * np.outer(np.arange(_BANDS) + 0.5, np.arange(width))
        cosines = (np.cos(angles) * math.sqrt(2 / _BANDS) * _BAND_SPREAD).astype(np.float32)
        for name, matrix in ("cosines", cosines), ("from_cosines", np.linalg.pinv(cosines)):
            self.register_buffer(name, torch.tensor(matrix), persistent=False)
        self.layer_1 = _Dense((2 * sizes.context + 1) * width, sizes)
        self.layer_2 = _Dense(sizes.n_hidden, sizes)
        self.layer_3 = _Dense(sizes.n_hidden, sizes)
        self.lstm = nn.LSTM(sizes.n_hidden, sizes.n_hidden)
        self.lstm_dropout = Dropout(0)
        self.layer_5 = _Dense(sizes.n_hidden, sizes)
        self.layer_6 = _glorot_linear(sizes.n_hidden, len(description.alphabet) + 1)
        # DeepSpeech's LSTM has one bias.
        nn.init.zeros_(self.lstm.get_parameter("bias_hh_l0")).requires_grad_(False)

    def forward(self, inputs: Tensor, lengths: Tensor) -> Tensor:
        return self.step(_padded(inputs), self.initial_state(len(inputs)))[0]

    def training_pass(self, batch: BatchTensors, with_auxiliary: bool) -> TrainingPass:
        """A splice cuts up and shuffles what the LSTM takes in, and asks for the same labels again.

        The LSTM then cannot recite its sentences. The layers below it run only once.
        """
        inputs, start = batch.inputs, self.initial_state(len(batch.inputs))
        is_real = within_lengths(batch.lengths, inputs.shape[1])
        if self.training and self._voice_variation:
            bands = with_vtlp(
                (inputs - self.feature_mean) @ self.from_cosines, self._voice_variation
            )
            inputs = (bands @ self.cosines + self.feature_mean) * sent_to(is_real, inputs.device)[
                ..., None
            ]
        hidden = self._below_lstm(_padded(inputs))
        log_probs = self._from_lstm(hidden, start)[0]
        losses = self.loss(log_probs, *batch[1:])
        if not (with_auxiliary and self._splice):
            return TrainingPass(losses, log_probs)
        mean_piece = _MEAN_PIECE / self.description.features.win_step
        order = sent_to(shuffled_in_pieces(is_real, mean_piece), inputs.device)
        targets = alignment_shares(log_probs, losses).flatten(0, 1)[order]
        again = self._from_lstm(hidden.transpose(0, 1).flatten(0, 1)[order.T], start)[0]
        return TrainingPass(losses, log_probs, -self._splice * (targets * again).sum())

    def initial_state(self, batch: int) -> list[Tensor]:
        """The LSTM's cell, then its output."""
        return [self.feature_mean.new_zeros(batch, self.lstm.hidden_size) for _ in range(2)]

    def step(self, inputs: Tensor, state: Sequence[Tensor]) -> tuple[Tensor, list[Tensor]]:
        return self._from_lstm(self._below_lstm(inputs), state)

    def _below_lstm(self, inputs: Tensor) -> Tensor:
        """[frames, batch, units]"""
        normalised = ((inputs - self.feature_mean) * self.feature_scale).transpose(0, 1)
        span = 2 * DeepSpeech.context
        stacked = torch.cat([normalised[n : n - span or None] for n in range(span + 1)], 2)
        hidden: Tensor = self.layer_3(self.layer_2(self.layer_1(stacked)))
        return hidden

    def _from_lstm(self, hidden: Tensor, state: Sequence[Tensor]) -> tuple[Tensor, list[Tensor]]:
        cell, output = (part[None].float() for part in state)
        # Given bf16, torch may leave cuDNN for a loop over the frames. Autocast still applies.
        hidden, (output, cell) = self.lstm(hidden.float(), (output, cell))
        logits: Tensor = self.layer_6(self.layer_5(self.lstm_dropout(hidden)))
        return logits.float().log_softmax(-1).transpose(0, 1), [cell[0], output[0]]

    def loss(
        self, log_probs: Tensor, lengths: Tensor, labels: Tensor, label_lengths: Tensor
    ) -> Tensor:
        """In training, only the alignments that are blank throughout the lead-in count.

        Left alone, a network that cannot look far ahead learns to guess a clip's first letter in
        its first frame, and never tries waiting for the sound.
        """
        if not (self.training and self._lead_in_frames):
            return super().loss(log_probs, lengths, labels, label_lengths)
        spare = lengths - 2 * label_lengths  # even if every label were a repeat
        waits = (spare // 2).clamp(0, self._lead_in_frames)
        early = sent_to(within_lengths(waits, log_probs.shape[1]), log_probs.device)
        # The CTC kernel's gradient needs whole distributions, so those frames are scored apart.
        surely_blank = torch.full_like(log_probs[0, 0], _NEVER)
        surely_blank[-1:] = 0  # one element would be a copy that waits for a GPU
        later = torch.where(early[..., None], surely_blank, log_probs)
        losses = super().loss(later, lengths, labels, label_lengths)
        return losses - (log_probs[..., -1] * early).sum(1).to(losses.device)

    def layers(self) -> list[nn.Module]:
        return [self.layer_1, self.layer_2, self.layer_3, self.lstm, self.layer_5, self.layer_6]

    def input_bases(self) -> dict[Tensor, Tensor]:
        return {self.layer_1.linear.weight: _context_basis(self.description.features)}

    @torch.no_grad()
    def initialise(self, recipe: Recipe) -> None:
        units = self.lstm.hidden_size
        bias = self.lstm.get_parameter("bias_ih_l0").zero_()
        if not recipe.tuned_initialization:
            bound = (6 / (2 * units + 4 * units)) ** 0.5  # Glorot, for TensorFlow's single kernel
            for name in ("weight_ih_l0", "weight_hh_l0"):
                self.lstm.get_parameter(name).uniform_(-bound, bound)
            return
        # Start shallow and forgetful: such a network learns sounds before it memorises sentences.
        for layer in self.layer_2, self.layer_3:
            layer.linear.weight.mul_(0.3).add_(torch.eye(units))
        bias[units : 2 * units] = -1  # the forget gate
        for weight, basis in self.input_bases().items() if recipe.whiten_context else ():
            weight.copy_(weight @ basis)

    def configure(self, recipe: Recipe) -> None:
        self._lead_in_frames = round((recipe.lead_in or 0) / self.description.features.win_step)
        self._voice_variation, self._splice = recipe.voice_variation or 0, recipe.splice or 0
        rates = {
            self.layer_1.dropout: recipe.dropout_rate,
            self.layer_2.dropout: recipe.dropout_rate2,
            self.layer_3.dropout: recipe.dropout_rate3,
            self.lstm_dropout: recipe.dropout_rate4,
            self.layer_5.dropout: recipe.dropout_rate6,
        }
        for dropout, rate in rates.items():
            dropout.p = recipe.dropout_rate if rate < 0 else rate

    def set_input_statistics(self, mean: Tensor, deviation: Tensor) -> None:
        self.feature_mean.copy_(mean)
        self.feature_scale.copy_(1 / deviation)


def _padded(inputs: Tensor) -> Tensor:
    """With zeros before normalising, so that the normalisation folds into layer_1."""
    return nn.functional.pad(inputs, (0, 0, DeepSpeech.context, DeepSpeech.context))


def _context_basis(features: FeatureSettings) -> Tensor:
    """Favours near frames, low coefficients, and changes between frames over what they share.

    Neighbouring frames are so alike that plain gradients mostly see their mean, and fast speech is
    in their differences.
    """
    times = np.arange(-DeepSpeech.context, DeepSpeech.context + 1) * features.win_step

    def taper(distances: np.ndarray) -> np.ndarray:
        weights = 1 / (1 + distances**2)
        return np.diag(weights / np.sqrt(np.mean(weights**2)))

    correlations = np.exp(-np.abs(times[:, None] - times) / _CORRELATION_MILLISECONDS)
    variances, directions = np.linalg.eigh(correlations)
    whitening = directions * variances ** (-_WHITENING / 2) @ directions.T
    in_time = taper(times / _HALF_MILLISECONDS) @ whitening
    basis = np.kron(in_time, taper(np.arange(features.width) / _HALF_COEFFICIENT))
    return torch.tensor(basis, dtype=torch.float32)


def _glorot_linear(inputs: int, outputs: int) -> nn.Linear:
    linear = nn.Linear(inputs, outputs)
    nn.init.xavier_uniform_(linear.weight)
    nn.init.zeros_(linear.bias)
    return linear
