from .auto import Settings as Settings
from .auto import fit as fit
from .auto import predict as predict
