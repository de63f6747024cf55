"""Learners, published equations and intervals behind one contract."""
