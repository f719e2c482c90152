"""Site folders as the data that training and scoring read."""
