"""The generator of counterfactuals."""
