"""Tests with real pods, which share one cluster."""
