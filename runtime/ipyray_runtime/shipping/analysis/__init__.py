"""Which of the notebook's variables a cell needs."""
