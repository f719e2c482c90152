# Graphs given to the Python API, which fills in `path` and `count`.
kind: saved
name: graphs
