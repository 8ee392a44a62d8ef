"""wav2vec 2.0 with the linear output layer that `transformers` gives it, under its weight names."""

from torch import Tensor, nn

from deepspeech_pt.config.architectures import Wav2Vec2
from deepspeech_pt.config.model import ModelDescription
from deepspeech_pt.config.recipe import Recipe
from deepspeech_pt.models.encoders import Wav2Vec2Encoder
from deepspeech_pt.models.network import Network


class Wav2Vec2Base(Network):
    """What recognition and pretraining share."""

    skips_weights = True

    def __init__(self, description: ModelDescription) -> None:
        super().__init__(description)
        assert isinstance(description.architecture, Wav2Vec2)
        self.sizes = description.architecture
        self.wav2vec2 = Wav2Vec2Encoder(self.sizes)

    def configure(self, recipe: Recipe) -> None:
        self.wav2vec2.configure(recipe)

    def layers(self) -> list[nn.Module]:
        return self.wav2vec2.parts()

    def frozen_keys(self) -> set[str]:
        return self.wav2vec2.frozen_keys("wav2vec2.")


class Wav2Vec2Network(Wav2Vec2Base):
    def __init__(self, description: ModelDescription) -> None:
        super().__init__(description)
        self.dropout = nn.Dropout(0)
        self.lm_head = nn.Linear(self.sizes.config["hidden_size"], len(description.alphabet) + 1)
        nn.init.zeros_(self.lm_head.bias)

    def forward(self, inputs: Tensor, lengths: Tensor) -> Tensor:
        hidden = self.wav2vec2.output(self.wav2vec2.masked_states(inputs[..., 0], lengths))
        logits: Tensor = self.lm_head(self.dropout(hidden))
        return logits.float().log_softmax(-1)

    def configure(self, recipe: Recipe) -> None:
        super().configure(recipe)
        self.dropout.p = recipe.dropout_rate

    def layers(self) -> list[nn.Module]:
        return [*super().layers(), self.lm_head]
