"""Predicted ratings and recommendations, beside their peers."""
