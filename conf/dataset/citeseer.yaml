kind: public
name: citeseer
reader: planetoid
folder: CiteSeer
