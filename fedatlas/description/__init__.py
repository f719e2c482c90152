"""Cohort statistics: the sums that a site sends, and the table and page that are made of them."""
