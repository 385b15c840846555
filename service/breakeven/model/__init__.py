"""The immutable Model, which joins encoder, scorer, calibration and policy, and its evaluation."""
