"""The draft for linked tables: their keys, links, person and times, and the features that are read from them."""
