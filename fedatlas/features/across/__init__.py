"""What crosses between sites besides the model, as a site's data sees it: totals, and what it is told of accounts."""
