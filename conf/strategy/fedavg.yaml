name: fedavg
