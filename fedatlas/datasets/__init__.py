"""Every kind of dataset, loaded as a site's data: site folders, link files, images, and public or generated data."""
