kind: public
name: cora
reader: planetoid
folder: Cora
