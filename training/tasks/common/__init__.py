"""Class handling, object selections and report sections common to several tasks."""
