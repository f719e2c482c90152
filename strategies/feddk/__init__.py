"""FedDK: one model for each cluster of sites with like data (Chang, Liu and Xu 2023)."""
