"""Large inputs that a node's workers share until they write to them. It needs Linux."""
