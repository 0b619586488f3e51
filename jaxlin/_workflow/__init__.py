"""What pipelines, cross-validation and the bootstrap share."""
