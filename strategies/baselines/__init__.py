"""What the three strategies are measured against."""
