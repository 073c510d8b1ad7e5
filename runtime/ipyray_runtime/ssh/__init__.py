"""Reaching other machines with the user's own `ssh`: logins, programs run there, and the tunnel."""
