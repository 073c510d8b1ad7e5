"""What the gateway offers its clients: the gRPC service, the actions and the tables."""
