"""What stands in the notebook for things that live on the cluster."""
