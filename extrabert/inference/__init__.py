"""Predicting and scoring with a trained model, without torch."""
