"""Users' files and public data sets."""
