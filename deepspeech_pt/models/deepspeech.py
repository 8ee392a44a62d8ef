"""Mozilla DeepSpeech's network: three dense layers, a forward LSTM, and two more."""

from collections.abc import Sequence

import torch
from torch import Tensor, nn

from deepspeech_pt.config.architectures import DeepSpeech
from deepspeech_pt.config.model import ModelDescription
from deepspeech_pt.config.recipe import Recipe
from deepspeech_pt.models.network import Dropout, Network, sent_to, within_lengths

_NEVER = -1e4  # as a log-probability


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
    _lead_in_frames = 0

    def __init__(self, description: ModelDescription) -> None:
        super().__init__(description)
        sizes, width = description.architecture, description.features.width
        assert isinstance(sizes, DeepSpeech)
        self.register_buffer("feature_mean", torch.zeros(width))
        self.register_buffer("feature_scale", torch.ones(width))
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
        # Zeros are padded before normalising, so that the normalisation folds into layer_1.
        padded = nn.functional.pad(inputs, (0, 0, DeepSpeech.context, DeepSpeech.context))
        return self.step(padded, self.initial_state(len(inputs)))[0]

    def initial_state(self, batch: int) -> list[Tensor]:
        """The LSTM's cell, then its output."""
        return [self.feature_mean.new_zeros(batch, self.lstm.hidden_size) for _ in range(2)]

    def step(self, inputs: Tensor, state: Sequence[Tensor]) -> tuple[Tensor, list[Tensor]]:
        normalised = ((inputs - self.feature_mean) * self.feature_scale).transpose(0, 1)
        span = 2 * DeepSpeech.context
        stacked = torch.cat([normalised[n : n - span or None] for n in range(span + 1)], 2)
        hidden = self.layer_3(self.layer_2(self.layer_1(stacked)))  # [frames, batch, units]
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

    def configure(self, recipe: Recipe) -> None:
        self._lead_in_frames = round((recipe.lead_in or 0) / self.description.features.win_step)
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


def _glorot_linear(inputs: int, outputs: int) -> nn.Linear:
    linear = nn.Linear(inputs, outputs)
    nn.init.xavier_uniform_(linear.weight)
    nn.init.zeros_(linear.bias)
    return linear
