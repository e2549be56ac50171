"""SHAP values, integrated gradients and counterfactuals."""
