"""One gradient for each example, clipped, from the same networks that train without privacy."""
