kind: public
name: computers
reader: amazon
folder: Computers
