name: ifca
