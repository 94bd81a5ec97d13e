"""Filling tables: data, peers and the GINN study."""
