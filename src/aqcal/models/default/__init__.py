"""The default model: a robust line on physical features, with small boosted trees on what it leaves."""

from aqcal.models.default.learning import learn, method
from aqcal.models.default.pooled import learn_pooled, lent

__all__ = ["learn", "learn_pooled", "lent", "method"]
