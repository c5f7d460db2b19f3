"""Scoring answers: from episodes, from response files and from users' tables."""
