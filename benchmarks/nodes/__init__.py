"""Node classification with missing attributes: peers, protocols and experiments."""
