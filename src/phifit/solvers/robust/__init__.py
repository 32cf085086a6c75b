"""Huber and MM regression."""
