name: fedstar
