"""Starting a cluster on other machines: their environment, their addresses and their program."""
