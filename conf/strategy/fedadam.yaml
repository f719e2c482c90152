name: fedadam
