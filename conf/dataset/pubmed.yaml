kind: public
name: pubmed
reader: planetoid
folder: PubMed
