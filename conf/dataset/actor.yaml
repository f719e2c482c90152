kind: public
name: actor
reader: actor
folder: Actor
