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
