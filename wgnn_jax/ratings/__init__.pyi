from .auto import fit as fit
from .model import predict as predict
from .new_users import add_users as add_users
from .ranking import recommend as recommend
