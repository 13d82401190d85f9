"""`torch.distributions` over integers, their activations, and heads that predict them.

ticks = Contin(mu=torch.tensor(2.3), gamma=torch.tensor(0.6))
ticks.log_prob(torch.tensor(3)), ticks.mean, ticks.sample((10,))
"""

from .activations import ACTIVATIONS, Activation
from .bitwise import Bitwise
from .chained import Chained
from .contin import Contin
from .heads import HEADS, HEADS_WITH_ACTIVATION, make_head
from .normal import DiscreteNormal
from .weibull import DiscreteWeibull

__all__ = [
    "ACTIVATIONS",
    "HEADS",
    "HEADS_WITH_ACTIVATION",
    "Activation",
    "Bitwise",
    "Chained",
    "Contin",
    "DiscreteNormal",
    "DiscreteWeibull",
    "make_head",
]
