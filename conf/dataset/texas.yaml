kind: public
name: texas
reader: webkb
folder: texas
