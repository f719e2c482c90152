"""Rules on one input each, from one release of histograms. It is the joint model of a log under privacy."""
