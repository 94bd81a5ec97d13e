"""Settings of the trained networks, apart from them so that reading one imports no Flax."""

import dataclasses


@dataclasses.dataclass(frozen=True)
class HeadSettings:
    hidden: tuple[int, ...]
    dropout: float
    learning_rate: float
    weight_decay: tuple[float, ...]  # the candidates; none means 1 / labels
    max_epochs: int
    patience: int


@dataclasses.dataclass(frozen=True)
class CompletionSettings:
    rank: int
    layers: int
    hops: int
    max_steps: int  # of the paper's training


@dataclasses.dataclass(frozen=True)
class ImputationSettings:
    hidden: int
    max_steps: int
    graph: bool
    # These three are the paper's alone.
    skip: bool
    global_term: bool
    critic: bool
