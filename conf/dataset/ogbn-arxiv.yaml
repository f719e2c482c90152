kind: public
name: ogbn-arxiv
reader: ogb
folder: ogbn_arxiv
