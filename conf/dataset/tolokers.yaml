kind: public
name: tolokers
reader: heterophilous
folder: tolokers
metric: average_precision
