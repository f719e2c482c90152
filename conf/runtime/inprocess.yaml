name: inprocess
