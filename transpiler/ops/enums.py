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


DIRECTED = (RoundingMode.RN, RoundingMode.RZ, RoundingMode.RM, RoundingMode.RP)


class MemoryOrder(enum.Enum):
    """What an access promises about the block's other accesses, as other blocks see them."""

    WEAK = "weak"  # nothing; it is not even atomic
    RELAXED = "relaxed"  # it is atomic
    ACQUIRE = "acquire"  # and later accesses come after it
    RELEASE = "release"  # and earlier accesses come before it
    ACQ_REL = "acq_rel"  # both


class MemoryScope(enum.Enum):
    """The threads for which an access is atomic and ordered."""

    NONE = "none"
    BLOCK = "block"
    CLUSTER = "cluster"
    DEVICE = "device"
    SYS = "system"
