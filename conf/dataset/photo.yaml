kind: public
name: photo
reader: amazon
folder: Photo
