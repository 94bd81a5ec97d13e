from .auto import fit as fit
from .auto import predict as predict
