"""wav2vec 2.0's self-supervised task: pick each masked frame's quantised latent among negatives.

Equations are numbered as in Baevski et al., 2020. Weights are named as in transformers'
`Wav2Vec2ForPreTraining`.
"""

import math
from typing import NamedTuple

import torch
from torch import Tensor, nn

from deepspeech_pt.config.model import ModelDescription
from deepspeech_pt.models.encoder_head import EncoderNetwork
from deepspeech_pt.models.encoders import Wav2Vec2Encoder, masked_spans
from deepspeech_pt.models.network import BatchTensors, TrainingPass, sent_to, within_lengths

_FIRST_TEMPERATURE, _LAST_TEMPERATURE = 2.0, 0.5


class ContrastiveLogits(NamedTuple):
    """Each clip's masked frames come first on the axes called `masked`; the rest is padding."""

    logits: (
        Tensor  # [batch, masked, masked]: each frame for each target; -inf but for its candidates
    )
    codes: Tensor  # [batch, masked, groups]
    is_real: Tensor  # [batch, masked]
    unused_share: Tensor  # of the codebook, by perplexity (equation 4)

    def contrastive_losses(self) -> Tensor:
        """[batch]: the mean over each clip's masked frames (equation 3)."""
        losses = -self.logits.log_softmax(-1).diagonal(dim1=1, dim2=2) * self.is_real
        return losses.sum(1) / self.is_real.sum(1).clamp(min=1)

    def totals(self) -> list[float]:
        """Over the masked frames: their number, the loss, the right picks, and those by chance.

        Chance is a blind pick among the different candidates, so it rises towards 1 if the
        codebook collapses. A tie is no right pick.
        """
        logits, is_real = self.logits, self.is_real
        losses = -logits.log_softmax(-1).diagonal(dim1=1, dim2=2)
        is_right = (logits >= logits.diagonal(dim1=1, dim2=2)[..., None]).sum(-1) == 1
        candidates = logits.isfinite().float()
        copies = (
            candidates @ _same_codes(self.codes).float()
        )  # of each target, among each frame's candidates
        chance = 1 / (candidates / copies.clamp(min=1)).sum(-1)
        return [float(part[is_real].sum()) for part in (is_real, losses, is_right, chance)]


class _Quantiser(nn.Module):
    def __init__(self, inputs: int, groups: int, entries: int, width: int) -> None:
        super().__init__()
        self._shape = groups, entries
        self.temperature = _FIRST_TEMPERATURE
        self.codevectors = nn.Parameter(torch.rand(1, groups * entries, width // groups))
        self.weight_proj = nn.Linear(inputs, groups * entries)
        nn.init.normal_(self.weight_proj.weight)
        nn.init.zeros_(self.weight_proj.bias)

    def forward(self, latents: Tensor, is_real: Tensor) -> tuple[Tensor, Tensor, Tensor]:
        """The quantised latents, their codes, and the share of the codebook that is unused."""
        logits = self.weight_proj(latents).float().unflatten(-1, self._shape)
        if self.training:
            choices = nn.functional.gumbel_softmax(logits, self.temperature, hard=True)
        else:
            choices = nn.functional.one_hot(logits.argmax(-1), self._shape[1]).float()
        codebook = self.codevectors.view(*self._shape, -1)
        quantised = torch.einsum("btge,gew->btgw", choices, codebook).flatten(2)
        use = (logits.softmax(-1) * is_real[..., None, None]).sum((0, 1)) / is_real.sum().clamp(
            min=1
        )
        perplexity = (-(use * (use + 1e-7).log()).sum(-1)).exp().sum()
        return quantised, choices.argmax(-1), 1 - perplexity / math.prod(self._shape)


class PretrainingNetwork(EncoderNetwork):
    """It writes no text: `forward` gives each clip's loss."""

    encoder: Wav2Vec2Encoder

    def __init__(self, description: ModelDescription) -> None:
        super().__init__(description)
        config = self.sizes.config
        self.quantizer = _Quantiser(
            config["conv_dim"][-1],
            config["num_codevector_groups"],
            config["num_codevectors_per_group"],
            config["codevector_dim"],
        )
        self.project_hid = nn.Linear(config["hidden_size"], config["proj_codevector_dim"])
        self.project_q = nn.Linear(config["codevector_dim"], config["proj_codevector_dim"])

    def set_progress(self, progress: float) -> None:
        fall = _LAST_TEMPERATURE / _FIRST_TEMPERATURE
        self.quantizer.temperature = _FIRST_TEMPERATURE * fall**progress

    def training_pass(self, batch: BatchTensors, with_auxiliary: bool) -> TrainingPass:
        return TrainingPass(self(batch.inputs, batch.lengths))

    def forward(self, inputs: Tensor, lengths: Tensor) -> Tensor:
        return self.losses(self.contrastive_logits(inputs, lengths))

    def losses(self, found: ContrastiveLogits) -> Tensor:
        """[batch] (equation 2)."""
        weight: float = self.sizes.config["diversity_loss_weight"]
        return found.contrastive_losses() + weight * found.unused_share

    def contrastive_logits(self, inputs: Tensor, lengths: Tensor) -> ContrastiveLogits:
        encoder = self.encoder
        convolved = encoder.convolved(inputs[..., 0], lengths)
        projected, normalised = encoder.feature_projection(convolved)
        frames, device = self.output_frames(lengths), inputs.device
        masked = masked_spans(frames, projected.shape[1], encoder.recipe.masked_share or 0.5)
        counts = masked.sum(1)
        most = max(int(counts.max()), 1)
        is_real = sent_to(within_lengths(counts, most), device)
        places = masked.argsort(dim=1, descending=True, stable=True)[:, :most, None]
        places = sent_to(places, device)

        *_, last = encoder.states(projected, frames, masked)
        context = encoder.output(last, lengths).take_along_dim(places, 1)
        quantised, codes, unused = self.quantizer(normalised.take_along_dim(places, 1), is_real)
        guesses = nn.functional.normalize(self.project_hid(context).float(), dim=-1)
        targets = nn.functional.normalize(self.project_q(quantised).float(), dim=-1)
        similarity = (guesses @ targets.transpose(1, 2)).float()
        logits = similarity / self.sizes.config["contrastive_logits_temperature"]
        candidates = _candidates(codes, is_real, self.sizes.config["num_negatives"])
        return ContrastiveLogits(logits.masked_fill(~candidates, -math.inf), codes, is_real, unused)


def _same_codes(codes: Tensor) -> Tensor:
    """[batch, masked, masked]: whether two frames have one target."""
    return (codes[:, :, None] == codes[:, None]).all(-1)


def _candidates(codes: Tensor, is_real: Tensor, most_negatives: int) -> Tensor:
    """For each frame: itself, and other masked frames of its clip whose targets differ from it."""
    negatives = is_real[:, None] & ~_same_codes(codes)
    if codes.shape[1] > most_negatives:
        lots = torch.rand(negatives.shape, device=codes.device) * negatives
        drawn = lots.topk(most_negatives).indices
        negatives &= torch.zeros_like(negatives).scatter_(-1, drawn, True)
    return negatives | torch.eye(codes.shape[1], dtype=torch.bool, device=codes.device)
