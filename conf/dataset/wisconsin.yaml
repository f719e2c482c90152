kind: public
name: wisconsin
reader: webkb
folder: wisconsin
