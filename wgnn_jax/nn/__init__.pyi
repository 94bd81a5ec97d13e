from .conv import WGNN as WGNN
from .conv import BarycenterConv as BarycenterConv
from .ginn import GINN as GINN
from .ginn import ImputingClassifier as ImputingClassifier
from .heads import MLP as MLP
