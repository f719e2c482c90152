"""FedStar: sites share what their graphs' structure looks like (after Tan et al. 2023)."""
