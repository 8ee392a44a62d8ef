"""The architectures whose ONNX graph is built straight from the weights, without torch."""

from typing import TYPE_CHECKING

from deepspeech_pt.base.errors import InputError
from deepspeech_pt.config.architectures import Architecture, DeepSpeech
from deepspeech_pt.config.model import StoredModel

if TYPE_CHECKING:
    import onnx

_LARGEST_GRAPH = 2**31 - 2**24  # bytes: protobuf's limit, less room for the nodes


def has_direct_graph(architecture: Architecture) -> bool:
    return isinstance(architecture, DeepSpeech)


def check_graph_size(architecture: Architecture, quantize: bool) -> None:
    """Refuses early what the sizes alone show to be too large."""
    if isinstance(architecture, DeepSpeech):
        # Three square dense layers, and eight square blocks in the LSTM.
        require_one_file(11 * architecture.n_hidden**2, quantize)


def require_one_file(parameters: int, quantize: bool) -> None:
    if parameters * (1 if quantize else 4) > _LARGEST_GRAPH:
        remedy = "" if quantize else ", or export it with --export_quantize"
        raise InputError(
            f"A model of {parameters / 1e6:,.0f} million weights does not fit ONNX's limit of "
            f"2 GB. Choose a smaller model{remedy}."
        )


def direct_graph(stored: StoredModel, quantize: bool = False) -> "onnx.ModelProto":
    from deepspeech_pt.models.deepspeech_onnx import build_graph

    require_one_file(sum(array.size for array in stored.weights.values()), quantize)
    try:
        return build_graph(stored, quantize)
    except (KeyError, ValueError) as error:
        raise InputError(
            f"{stored.source}: the weights do not fit the model that it describes ({error!r}). "
            "Copy it again."
        ) from error
