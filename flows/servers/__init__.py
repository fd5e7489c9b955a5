"""The servers that dsre starts: Prefect, the deployments' runner and MLflow."""
