"""The enumerations that operations take as options."""

import enum


class PaddingMode(enum.Enum):
    """What `load` gives for the elements of a tile that lie outside the array."""

    UNDETERMINED = "undetermined"
    ZERO = "zero"
    NEG_ZERO = "neg_zero"
    NAN = "nan"
    POS_INF = "pos_inf"
    NEG_INF = "neg_inf"


class RoundingMode(enum.Enum):
    """How a floating-point result is rounded, or how closely a function is computed."""

    RN = "nearest_even"
    RZ = "zero"
    RM = "negative_inf"
    RP = "positive_inf"
    RA = "nearest_away"
    RZI = "nearest_int_to_zero"
    FULL = "full"
    APPROX = "approx"
