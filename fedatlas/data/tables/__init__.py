"""From a site's own node and edge tables to its graph.

A file becomes a `TextTable` (fedatlas.io), the schema and the site's mapping turn tables into `Records`
(loading), and records become a `Graph` (features) and a `SiteData` (splits).
"""
