"""A kernel's parameters and options, and the facts about a call's arguments that a variant is compiled for."""
