"""The US, EU and WHO standards: their formulas, their thresholds, and verdicts. `assess` is the way in."""
