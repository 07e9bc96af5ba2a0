"""Owns conversations with the assistant, their deliveries, and schedules."""
