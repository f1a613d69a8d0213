"""Analyses: they return facts about a kernel and change nothing."""
