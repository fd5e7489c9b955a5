"""Define the settings and presets of the networks. Equation numbers are Ye and Luo's."""

import math
import re
from dataclasses import dataclass, replace
from typing import ClassVar, Literal, Self

ENGLISH_ENCODER = "sentence-transformers/all-MiniLM-L6-v2"

Device = Literal["auto", "cpu", "cuda"]

PARTS = {
    "encoder": ("pcnn", "cnn", "transformer"),
    "selector": ("att", "ave", "max"),
    "loss": ("ranking", "softmax", "logistic"),
}


def require(condition: bool, message: str) -> None:
    """Raise a ValueError with this message unless the condition holds."""
    if not condition:
        raise ValueError(message)


@dataclass(frozen=True, kw_only=True)
class Settings:
    """These define a model and its training. Code that depends on the kind of model asks them, and never guesses."""

    kind: ClassVar[str]  # as model.json names it
    rate_name: ClassVar[str] = "learning_rate"  # the setting to lower if training diverges

    epochs: int
    seed: int = 0

    @property
    def wanted_device(self) -> str:
        return "cpu"

    @property
    def parts(self) -> dict[str, str]:
        """Return the encoder, the selector and the loss, for a model that has them."""
        return {}

    @property
    def pretrained(self) -> str | None:
        """Return the name or folder of the pretrained encoder, for a model that has one."""
        return None

    @property
    def reads_kb(self) -> bool:
        return False

    def _above_zero(self, *names: str) -> None:
        for name in names:
            require(0 < getattr(self, name) < math.inf, f"{name} must be above 0")

    def _zero_or_more(self, *names: str) -> None:
        for name in names:
            require(0 <= getattr(self, name) < math.inf, f"{name} must be 0 or more")


@dataclass(frozen=True, kw_only=True)
class NetworkSettings(Settings):
    """These settings are common to the papers' networks and the fusion model."""

    encoder: str = "pcnn"
    filters: int = 230
    window: int = 3
    position_size: int = 5
    transformer: str = ENGLISH_ENCODER  # a name on Hugging Face, or a folder
    transformer_rate: float = 1e-4  # the transformer is tuned by AdamW, whichever optimiser trains the rest
    bfloat16: bool = False  # for the transformer; faster only on hardware that has it
    selector: str = "att"
    attention_scale: float = 1.0  # a; the printed 0.5 only undoes a dropout that is not scaled
    dropout: float = 0.5

    loss: str = "ranking"
    na_weight: float = 1.0  # λ
    tie_weight: float = 0.0  # γ
    hinge: bool = False  # the max(0, ·) that Eq. 10 prints and its authors' code lacks
    activation: Literal["none", "tanh", "sigmoid"] = "none"  # before the softmax

    epochs: int = 15
    batch_size: int = 160  # in bags
    max_sentences: int = 0  # how many are sampled from each bag in each epoch; 0 stands for all
    min_steps_per_epoch: int = 300  # small data is passed over several times an epoch, or it would not converge
    device: Device = "auto"

    @property
    def wanted_device(self) -> str:
        return self.device

    @property
    def parts(self) -> dict[str, str]:
        return {name: getattr(self, name) for name in PARTS}

    @property
    def pretrained(self) -> str | None:
        return self.transformer if self.encoder == "transformer" else None

    def __post_init__(self) -> None:
        self._above_zero("filters", "window", "position_size", "epochs", "batch_size", "transformer_rate")
        self._zero_or_more("na_weight", "tie_weight", "min_steps_per_epoch", "attention_scale", "max_sentences")
        for name, choices in PARTS.items():
            is_known = getattr(self, name) in choices or re.fullmatch(r".+\.py:\w+", getattr(self, name))
            require(bool(is_known), f'{name} must be {", ".join(choices)}, or your own as "file.py:Class"')
        require(self.window in (1, 3, 5, 7), "window must be 1, 3, 5 or 7")
        require(0 <= self.dropout < 1, "dropout must be 0 or more, and below 1")
        require(0 <= self.seed < 2**32, "seed must be between 0 and 4294967295")


@dataclass(frozen=True, kw_only=True)
class PaperSettings(NetworkSettings):
    """These settings define one of the papers' networks and its training by SGD."""

    kind: ClassVar[str] = "paper"

    extraction: Literal["joint", "separated"] = "joint"
    relation_penalty: bool = True  # Θ
    l2_weight: float = 0.0  # on W and b
    learning_rate: float = 0.3  # ten times the printed rate, since the loss is a batch's mean
    learning_rate_decay: float = 0.98  # per epoch

    def __post_init__(self) -> None:
        super().__post_init__()
        self._above_zero("learning_rate")
        self._zero_or_more("l2_weight")
        require(0 < self.learning_rate_decay <= 1, "learning_rate_decay must be above 0, and 1 at most")


@dataclass(frozen=True, kw_only=True)
class FusionSettings(NetworkSettings):
    """These settings define the fusion model, whose defaults were chosen on wikifb's validation and part of train."""

    kind: ClassVar[str] = "fusion"
    rate_name: ClassVar[str] = "adamw_rate"

    filters: int = 128
    dropout: float = 0.2  # on the sentence vectors and the hidden layers
    loss: str = "logistic"
    epochs: int = 8
    batch_size: int = 192
    max_sentences: int = 6
    min_steps_per_epoch: int = 100

    members: int = 4  # with more than one, each leaves out a fold of the pairs
    hidden_size: int = 256  # of the MLP that corrects attention's scores
    adamw_rate: float = 3e-3  # not `learning_rate`, so that a value meant for SGD never reaches it
    weight_decay: float = 0.3  # AdamW's, on matrices only

    reads_text: bool = True
    reads_types: bool = True
    reads_names: bool = True
    reads_profiles: bool = True
    graph_hops: int = 0  # 1 reads each entity's own facts; 2 and 3 also the paths between the two

    @property
    def reads_kb(self) -> bool:
        return self.graph_hops > 0

    def __post_init__(self) -> None:
        super().__post_init__()
        self._above_zero("members", "hidden_size", "adamw_rate")
        self._zero_or_more("weight_decay")
        require(self.members <= 100, "members must be 100 at most")
        require(0 <= self.graph_hops <= 3, "graph_hops must be 0, 1, 2 or 3")


@dataclass(frozen=True, kw_only=True)
class DocumentSettings(Settings):
    """These settings define `dsre-doc`."""

    kind: ClassVar[str] = "document"
    rate_name: ClassVar[str] = "transformer_rate"

    transformer: str = NetworkSettings.transformer
    transformer_rate: float = 1e-4
    adamw_rate: float = 5e-4  # for the layers that are not pretrained
    bfloat16: bool = True  # where the hardware has it
    dropout: float = 0.1
    unknown_weight: float = 0.3  # in the loss, of a pair for which the KB has neither this tail nor another

    passes: int = 10  # over the passages that hold a fact, within these numbers of steps
    min_steps: int = 200
    max_steps: int = 900  # on 900 abstracts, twice as many learnt the KB by heart and did worse
    epochs: int = 3  # the steps are divided among them, and each ends with a validation
    refit: float = 0.3  # of those steps, taken once more with the test split's facts too, for the model that extracts
    device: Device = "auto"

    @property
    def wanted_device(self) -> str:
        return self.device

    @property
    def pretrained(self) -> str | None:
        return self.transformer

    def for_refit(self) -> Self:
        """Return the settings of the shorter training that follows the evaluated one."""
        budget = {name: math.ceil(self.refit * getattr(self, name)) for name in ("passes", "min_steps", "max_steps")}
        return replace(self, **budget, epochs=1)

    def __post_init__(self) -> None:
        self._above_zero("transformer_rate", "adamw_rate", "passes", "max_steps", "epochs")
        self._zero_or_more("unknown_weight", "min_steps", "refit")
        require(0 <= self.dropout < 1, "dropout must be 0 or more, and below 1")
        require(0 <= self.seed < 2**32, "seed must be between 0 and 4294967295")


PAPER_PRESETS = {
    "rank-ave": PaperSettings(selector="ave"),
    "rank-att": PaperSettings(),
    "rank-cost": PaperSettings(na_weight=0.0, tie_weight=1.0),
    **{
        f"{encoder}-{selector}": PaperSettings(
            encoder=encoder,
            selector=selector,
            loss="softmax",
            extraction="separated",
            relation_penalty=False,
            learning_rate=0.5,
        )
        for encoder in ("pcnn", "cnn")
        for selector in PARTS["selector"]
    },
}
FUSION_PRESETS = {"dsre": FusionSettings(graph_hops=3, epochs=6), "dsre-text": FusionSettings()}
DOCUMENT_PRESETS = {"dsre-doc": DocumentSettings()}
